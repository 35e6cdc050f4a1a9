package ledger

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A stream's reservation is a row of tidemark.tables, under a name that no table has. Releases that predate reservations
// look up only tables' names there, so they ignore it. Its incarnation column holds the stream's group.

const (
	reservationFormat = 1
	reservationPrefix = "reserved by "

	// A reservation ends when its stream is forgotten, or when the stream stops without ever having had a checkpoint.
	listReservations = `
select s.name, t.incarnation, t.mapped, case when t.name is null then l.state end, s.expires_at > clock_timestamp()
from tidemark.streams s
left join tidemark.tables t on t.name = '` + reservationPrefix + `' || s.name
left join tidemark.lanes l on l.stream = s.name and l.lane = 0
where l.state is not null or s.expires_at > clock_timestamp() or s.name = $1 order by s.name`

	listDeletedReservations = `
select mapped from tidemark.tables t
where name like '` + reservationPrefix + `%' and not exists (select from tidemark.lanes l where t.name = '` + reservationPrefix + `' || l.stream)`

	listIncarnations = `select incarnation, name from tidemark.tables where incarnation like '________-____-____-____-____________'`
)

// reservation says which tables a stream fills, and from what.
type reservation struct {
	Format  int    `json:"format"`
	Cluster string `json:"cluster,omitempty"`
	// Tables is keyed by the qualified name.
	Tables map[string]tableSource `json:"tables"`
	// Started says that the stream has had a checkpoint.
	Started bool `json:"started,omitempty"`

	stream, group string
	// running says that the stream's lease is held, and deleted that the stream is gone from the ledger.
	running, deleted bool
	// inferred says that a release without reservations has run the stream, so this was derived from its checkpoint.
	inferred bool
}

// tableSource is the collection that fills a table. Its Database is empty if that is not known.
type tableSource struct {
	Database   string `json:"database,omitempty"`
	Collection string `json:"collection"`
	// Selection is set for a table with origins, and is a digest of its names and patterns. Origin is set too if the stream
	// is a partition's. Otherwise Collection only describes the selection.
	Selection string `json:"selection,omitempty"`
	Origin    string `json:"origin,omitempty"`
	// Removed says that the partition's rows may have been removed, because its group no longer selected it.
	Removed bool `json:"removed,omitempty"`
}

func (t tableSource) String() string {
	if t.Database == "" {
		return t.Collection
	}
	return pipeline.Namespace{Database: t.Database, Collection: t.Collection}.String()
}

// mayEqual reports whether the two can be the same collection. A name without a database may itself be DATABASE.COLLECTION.
func (t tableSource) mayEqual(other tableSource) bool {
	unsure := t.Database == "" || other.Database == ""
	return t.String() == other.String() || (unsure && t.Collection == other.Collection)
}

// agrees reports whether both reservations have the table, and may fill it together.
func (r reservation) agrees(other reservation, table string) bool {
	theirs, fills := other.Tables[table]
	return fills && r.Tables[table].mayShareTable(theirs, other.inGroup(r.group)) && (r.Cluster == "" || other.Cluster == "" || r.Cluster == other.Cluster)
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

// readReservations returns the reservations that are in force, and that of the named stream. In the same round trip, it runs
// the statement before first and the others last.
func readReservations(
	ctx context.Context, s *wire.Session, stream string, spellings map[string]string, before wire.Statement, others ...wire.Statement,
) (all []reservation, err error) {
	var rows wire.Result
	created := map[string]string{}
	incarnations := wire.SQL(listIncarnations).Each(func(row wire.Row) { created[string(row[0])] = string(row[1]) })
	err = s.Exec(ctx, append([]wire.Statement{before, wire.SQL(listReservations, wire.Text(stream)).Into(&rows), incarnations}, others...)...)
	for _, row := range rows {
		r := reservation{stream: string(row[0]), group: string(row[1]), running: wire.IsTrue(row[4])}
		switch stored, lane := row[2], row[3]; {
		case stored != nil:
			if err := Decode(stored, &r, reservationFormat, "the reservation of the stream "+r.stream); err != nil {
				return nil, err
			}
		case lane != nil:
			r.infer(lane, created, spellings)
		default:
			continue
		}
		all = append(all, r)
	}
	return all, err
}

// legacyLane is the part of a lane that says which tables a release without reservations has filled. Its format is final.
type legacyLane struct {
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

// infer derives the reservation from the stream's first lane. created has the tables' names by their incarnations.
func (r *reservation) infer(state []byte, created, spellings map[string]string) {
	r.inferred, r.Tables = true, map[string]tableSource{}
	var lane legacyLane
	if json.Unmarshal(state, &lane) != nil || lane.Plan.Format > 1 {
		// An unreadable lane halts its own stream, and a stream with a newer plan has reserved all its tables.
		return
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
		source := tableSource{Collection: legacyCollection(target, filled.Mapping)}
		if !strings.Contains(source.Collection, ".") { // a name with a dot may begin with a database of its own
			source.Database = database
		}
		r.Tables[table] = source
	}
}

// legacyCollection returns the collection that a target's fingerprint names. If it names none, the collection has the table's name.
func legacyCollection(target, fingerprint string) string {
	if _, list, ok := strings.Cut(fingerprint, " from ["); ok {
		quoted, _ := strconv.QuotedPrefix(list)
		name, _ := strconv.Unquote(quoted)
		return name
	}
	return target[strings.Index(target, ".")+1:]
}

// A heap's fill count says how often a stream has put rows into it while it was empty. The package damage explains what
// it is for. Each count is a row of tidemark.tables.

const (
	// FillPrefix and the heap's qualified name make up the name of that row.
	FillPrefix = "fills of "

	readFills = `select substr(name, length('` + FillPrefix + `') + 1), incarnation from tidemark.tables
where name = any(array(select '` + FillPrefix + `' || unnest($1)))`

	// The ORDER BY keeps two lanes from deadlocking.
	countFills = `
insert into tidemark.tables as t (name, incarnation)
select '` + FillPrefix + `' || heap, '1' from unnest($1, $2) heaps (heap, relid) where pg_relation_size(relid::oid) > 0 order by 1
on conflict (name) do update set incarnation = (t.incarnation::bigint + 1)::text
returning substr(name, length('` + FillPrefix + `') + 1)`
)

// FillCounts holds fill counts by the heap's name. A heap that has never been counted has 0.
type FillCounts map[string]int64

// Read returns the query that adds the counts of the named heaps.
func (counts FillCounts) Read(heaps []string) wire.Statement {
	return wire.SQL(readFills, wire.Texts(heaps)).Each(func(row wire.Row) { counts[string(row[0])] = wire.Int(row[1]) })
}

// CountFills returns a statement that raises the count of each of the heaps that is not empty, and returns their names.
func CountFills(names []string, oids []int64) wire.Statement {
	return wire.SQL(countFills, wire.Texts(names), wire.Bigints(oids))
}
