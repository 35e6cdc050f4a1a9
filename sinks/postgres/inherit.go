package postgres

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
)

// A stream under a new name, or one whose checkpoint was deleted, finds a table with the rows of an earlier stream.
// Documents may have been deleted since that one stopped, so the table needs a rebuild and not only a copy. The
// rows of a table that no stream has filled are the user's, and a copy leaves them.

const listDeletedReservations = `
select mapped from tidemark.tables t
where name like '` + reservationPrefix + `%' and not exists (select from tidemark.streams s where t.name = '` + reservationPrefix + `' || s.name)`

// inherited returns the mirrors whose tables an earlier stream has filled from the same collection.
func (q tableRequest) inherited(ctx context.Context, s *session, all []reservation) (map[*mirror]bool, error) {
	rows, err := s.query(ctx, listDeletedReservations)
	if err != nil {
		return nil, err
	}
	all = slices.Clone(all)
	for _, row := range rows {
		if deleted := (reservation{deleted: true}); json.Unmarshal(row[0], &deleted) == nil { // one that cannot be read proves nothing
			all = append(all, deleted)
		}
	}
	// A stream that was only ever run once has reserved as a new one. Its table's fill count shows that it wrote.
	fills, err := readFillCounts(ctx, s, slices.Collect(maps.Values(q.parents)))
	if err != nil {
		return nil, err
	}
	inherited := map[*mirror]bool{}
	for m, table := range q.parents {
		var earlier, doubtful bool
		for _, r := range all {
			switch _, has := r.Tables[table]; {
			case !has:
			case !q.wanted.agrees(r, table):
				doubtful = true
			case r.deleted || (r.stream == q.Stream && q.New):
				earlier = earlier || r.Started || fills[table] > 0
			case r.stream == q.Stream:
			case r.running && (r.Cluster == "" || q.Cluster == ""): // it may be writing rows of another deployment
				doubtful = true
			case r.running: // it may be behind, or have crashed with its lease held, and never apply its deletes
				earlier = earlier || r.Started || r.inferred || fills[table] > 0
			default:
				earlier = true
			}
		}
		inherited[m] = earlier && !doubtful
	}
	return inherited, nil
}

func (t *reservedTables) inherits(m *mirror) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.inherited[m]
}
