package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// A stream's reservation is a row of tidemark.tables under a name that no table has. Earlier releases look up only
// tables' names there, so they pass over it. Its incarnation column holds the stream's group.

const (
	reservationFormat = 1
	reservationPrefix = "reserved by "

	// A reservation ends when its stream is deleted, or stops without ever having had a checkpoint.
	listReservations = `
select s.name, t.incarnation, t.mapped, case when t.name is null then l.state end, s.expires_at > clock_timestamp()
from tidemark.streams s
left join tidemark.tables t on t.name = '` + reservationPrefix + `' || s.name
left join tidemark.lanes l on l.stream = s.name and l.lane = 0
where l.state is not null or s.expires_at > clock_timestamp() or s.name = $1 order by s.name`

	listIncarnations = `select incarnation, name from tidemark.tables where incarnation like '________-____-____-____-____________'`
)

// reservation says which tables a stream fills, and from what.
type reservation struct {
	Format  int    `json:"format"`
	Cluster string `json:"cluster,omitempty"`
	// Tables are by their qualified names.
	Tables map[string]tableSource `json:"tables"`
	// Started says that the stream has had a checkpoint.
	Started bool `json:"started,omitempty"`

	stream, group string
	// running says that the stream's lease is held, and deleted that the stream is gone from the ledger.
	running, deleted bool
	// inferred says that an earlier release has run the stream, and that this was made from its checkpoint.
	inferred bool
}

// tableSource is a collection. Its Database is empty if that is not known.
type tableSource struct {
	Database   string `json:"database,omitempty"`
	Collection string `json:"collection"`
}

func (t tableSource) String() string {
	if t.Database == "" {
		return t.Collection
	}
	return pipeline.Namespace{Database: t.Database, Collection: t.Collection}.String()
}

// mayBe reports whether the two can be one collection. A name without a database may itself be DATABASE.COLLECTION.
func (t tableSource) mayBe(other tableSource) bool {
	unsure := t.Database == "" || other.Database == ""
	return t.String() == other.String() || (unsure && t.Collection == other.Collection)
}

// agrees reports whether both reservations have the table, and may fill it from one collection.
func (r reservation) agrees(other reservation, table string) bool {
	theirs, fills := other.Tables[table]
	return fills && r.Tables[table].mayBe(theirs) && (r.Cluster == "" || other.Cluster == "" || r.Cluster == other.Cluster)
}

// inGroup reports whether the stream is the group, or one of its partitions.
func (r reservation) inGroup(group string) bool {
	if r.inferred {
		return r.stream == group || strings.HasPrefix(r.stream, group+"/")
	}
	return r.group == group
}

func (r reservation) equal(other reservation) bool {
	return r.Cluster == other.Cluster && r.group == other.group && r.inferred == other.inferred && r.Started == other.Started &&
		maps.Equal(r.Tables, other.Tables)
}

// readReservations returns those of all streams that count, and that of the named one. spellings gives the qualified
// names of some tables, by the names that their targets may have.
func readReservations(ctx context.Context, s *session, stream string, spellings map[string]string) ([]reservation, error) {
	results, err := s.run(ctx, sql(listReservations, text(stream)), sql(listIncarnations))
	if err != nil {
		return nil, err
	}
	created := map[string]string{}
	for _, row := range results[1] {
		created[string(row[0])] = string(row[1])
	}
	var all []reservation
	for _, row := range results[0] {
		r := reservation{stream: string(row[0]), group: string(row[1]), running: isTrue(row[4])}
		switch stored, lane := row[2], row[3]; {
		case stored != nil:
			if err = json.Unmarshal(stored, &r); r.Format > reservationFormat {
				err = fmt.Errorf("a newer tidemark wrote it (format %d)", r.Format)
			}
			if err != nil {
				return nil, fmt.Errorf("%w: the reservation of the stream %s: %w", checkpoint.ErrFormat, r.stream, err)
			}
		case lane != nil:
			r.infer(lane, created, spellings)
		default:
			continue
		}
		all = append(all, r)
	}
	return all, nil
}

// olderLane is the part of a lane that says what a release without reservations has filled. That format is final.
type olderLane struct {
	Notes struct {
		Cluster string            `json:"cluster"`
		UUIDs   map[string]string `json:"uuids"`
		Witness struct {
			Namespace string `json:"namespace"`
		} `json:"witness"`
	} `json:"notes"`
	Plan struct {
		Format  int `json:"format"`
		Targets map[string]struct {
			Mapping     string `json:"mapping"`
			Incarnation string `json:"incarnation"`
			Retired     bool   `json:"retired"`
		} `json:"targets"`
	} `json:"plan"`
}

// infer fills the reservation from the stream's first lane. created has tables' names by their incarnations.
func (r *reservation) infer(state []byte, created, spellings map[string]string) {
	r.inferred, r.Tables = true, map[string]tableSource{}
	var lane olderLane
	if json.Unmarshal(state, &lane) != nil || lane.Plan.Format > 1 {
		return // a lane that cannot be read halts its own stream, and a later plan has no table without a reservation
	}
	if len(lane.Notes.UUIDs) > 0 || lane.Notes.Witness.Namespace != "" { // only a MongoDB source has these
		r.Cluster = lane.Notes.Cluster
	}
	namespaces := append(slices.Sorted(maps.Keys(lane.Notes.UUIDs)), lane.Notes.Witness.Namespace)
	database, _, _ := strings.Cut(namespaces[0], ".")
	for target, filled := range lane.Plan.Targets {
		table, known := created[filled.Incarnation]
		if !known {
			table, known = spellings[target]
		}
		if !known || filled.Retired || filled.Mapping == "" { // only a Mirror had a mapping
			continue
		}
		source := tableSource{Collection: olderCollection(target, filled.Mapping)}
		if !strings.Contains(source.Collection, ".") { // a name with a dot may begin with a database of its own
			source.Database = database
		}
		r.Tables[table] = source
	}
}

// olderCollection returns the collection in a target's fingerprint, which names none for the table's namesake.
func olderCollection(target, fingerprint string) string {
	if _, list, ok := strings.Cut(fingerprint, " from ["); ok {
		quoted, _ := strconv.QuotedPrefix(list)
		name, _ := strconv.Unquote(quoted)
		return name
	}
	return target[strings.Index(target, ".")+1:]
}
