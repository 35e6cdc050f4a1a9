package postgres

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Postgres says which row it has refused only in prose. What is read from that here spares a search, and
// is never trusted: an event is bad only once it has been refused alone.
var (
	copyLine   = regexp.MustCompile(`(?m)^COPY (.*?), \pL+ (\d+)`) // COPY orders, line 7
	keyValue   = regexp.MustCompile(`(?s)\("?(.*?)"?\)=\((.*)\)`)  // Key (email)=(a@b) already exists.
	failingRow = regexp.MustCompile(`(?s)\((.*)\)`)                // Failing row contains (7, null).
)

// suspect returns the index of the event that a refusal seems to be of, or -1.
func (m *mirror) suspect(events []*pipeline.Event, refusal error) int {
	return m.suspectAmong(len(events), refusal, func(p *piece, i int) {
		_, _ = p.add(events[i]) // one that is refused has no rows here either
	})
}

// suspectAmong is suspect for n documents, whose rows encode adds to a piece.
func (m *mirror) suspectAmong(n int, refusal error, encode func(p *piece, i int)) int {
	pgErr, ok := errors.AsType[*pgconn.PgError](refusal)
	if !ok {
		return -1
	}
	name, line, column, value := pgErr.TableName, 0, "", ""
	if match := copyLine.FindStringSubmatch(pgErr.Where); match != nil {
		name, line = match[1], int(integer([]byte(match[2])))
	} else if match := keyValue.FindStringSubmatch(pgErr.Detail); match != nil {
		column, value = match[1], match[2]
	} else if match := failingRow.FindStringSubmatch(pgErr.Detail); match != nil {
		value, _, _ = strings.Cut(match[1], ", ")
	}
	at := slices.IndexFunc(m.relations, func(r relation) bool { return r.name[len(r.name)-1] == name })
	if at < 0 {
		return -1
	}
	r, p, found := m.relations[at], m.newPiece(), -1
	defer p.free()
	wanted := max(slices.Index(r.columnNames(), column), 0)
	for i := range n {
		p.empty()
		encode(p, i)
		if line > 0 {
			line -= p.rows[at].Count
			if line <= 0 {
				return i
			}
			continue
		}
		r.eachField(p.rows[at], func(_, column int, field []byte) {
			if column == wanted && !isNull(field) && spell(r.columns[column].OID, field) == value {
				found = i // of two with one unique value, it is the later
			}
		})
	}
	return found
}

// suspectIn returns the event of a batch that a Go projector's error seems to be of, or nil.
func suspectIn(events []*pipeline.Event, err error) *pipeline.Event {
	position := recovery.Classify(err, recovery.ProjectorFailed).Event
	var values []string
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		if match := failingRow.FindStringSubmatch(pgErr.Detail); match != nil {
			values = strings.Split(match[1], ", ")
		}
	}
	for _, e := range events {
		if (!position.IsZero() && !position.After(e.Position)) || slices.Contains(values, e.Key) {
			return e
		}
	}
	return nil
}
