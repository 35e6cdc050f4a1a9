package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// Of a table that may not exist yet: its qualified name, its schema, and whether it is found without that.
	locateTable = `
select format('%I.%I', schema, $3), schema, coalesce(to_regclass(quote_ident($3)) = to_regclass($1), schema = current_schema(), false)
from coalesce((select nspname from pg_namespace where oid = (select relnamespace from pg_class where oid = to_regclass($1))),
              nullif($2, ''), current_schema(), '') schema`

	otherReservations = `
select md5(coalesce(string_agg(name || mapped::text, '' order by name), '')) from tidemark.tables
where name like '` + reservationPrefix + `%' and incarnation <> $1`
	// It divides by zero if another group has reserved something since $2 was read.
	checkReservations = `select 1 / ((` + otherReservations + `) = $2)::integer`
	storeReservation  = `
insert into tidemark.tables (name, incarnation, mapped) values ('` + reservationPrefix + `' || $1, $2, $3::json)
on conflict (name) do update set incarnation = excluded.incarnation, mapped = excluded.mapped`
)

var errReservationsChanged = errors.New("another stream has reserved tables meanwhile")

var _ pipeline.Reserver = (*Sink)(nil)

// Reserve implements pipeline.Reserver for the Mirrors' tables and their children. Streams may share a table if
// they read the same collection. A reservation lasts until its stream runs without the table, or is deleted from
// tidemark.streams.
func (s *Sink) Reserve(ctx context.Context, r pipeline.Reservation) error {
	if s.invalid != nil {
		return s.invalid
	}
	conn, err := acquire(ctx, s.pool)
	if err != nil {
		return err
	}
	defer conn.Release()
	version, err := ledgerVersion(ctx, conn)
	if err != nil {
		return ledgerFault(err)
	}
	session := newSession(ctx, conn.Conn())
	request, err := s.locate(ctx, session, r)
	if err != nil || version < targetsVersion {
		return ledgerFault(err)
	}
	for {
		err := s.reserve(ctx, session, request)
		if !errors.Is(err, errReservationsChanged) {
			return ledgerFault(err)
		}
	}
}

// tableRequest is a pipeline.Reservation in terms of tables.
type tableRequest struct {
	pipeline.Reservation
	wanted   reservation
	mirrors  []*mirror
	sweeping map[string]bool
	// parents has the qualified name of each of those mirrors' own table.
	parents map[*mirror]string
	// spellings gives each table's qualified name by the names that a target could have for it.
	spellings map[string]string
}

func (s *Sink) locate(ctx context.Context, session *session, r pipeline.Reservation) (tableRequest, error) {
	request := tableRequest{Reservation: r, sweeping: map[string]bool{}, parents: map[*mirror]string{}, spellings: map[string]string{}, wanted: reservation{
		Format: reservationFormat, Cluster: r.Cluster, Tables: map[string]tableSource{}, Started: !r.New, stream: r.Stream, group: r.Group,
	}}
	var statements []statement
	for _, m := range s.mirrors {
		for _, t := range m.relations {
			statements = append(statements, sql(locateTable, text(t.name.String()), text(t.name.schema()), text(t.name[len(t.name)-1])))
		}
	}
	results, err := session.run(ctx, statements...)
	if err != nil {
		return request, err
	}
	filledBy := map[string]table{}
	for _, m := range s.mirrors {
		sources := r.Sources[m.target]
		if len(sources) > 0 {
			request.mirrors = append(request.mirrors, m)
		}
		for i, t := range m.relations {
			row := results[0][0]
			results = results[1:]
			qualified, bare := string(row[0]), t.name[len(t.name)-1]
			if first, taken := filledBy[qualified]; taken {
				return request, &recovery.Fault{Cause: recovery.Misconfigured, Remedy: remedyOwnTable,
					Err: fmt.Errorf("the table %s is mapped twice, as %s and as %s", qualified, first, t.name)}
			}
			filledBy[qualified] = t.name
			request.spellings[string(row[1])+"."+bare] = qualified
			if isTrue(row[2]) {
				request.spellings[bare] = qualified
			}
			if len(sources) > 0 && i == 0 {
				request.parents[m] = qualified
			}
			if len(sources) > 0 {
				request.wanted.Tables[qualified] = tableSource{Database: sources[0].Database, Collection: sources[0].Collection}
				request.sweeping[qualified] = slices.Contains(r.Sweeping, m.target)
			}
		}
	}
	return request, nil
}

// reserve decides from one reading of the reservations, and stores the outcome only if that reading still holds.
// So it holds no lock while it waits for this process.
func (s *Sink) reserve(ctx context.Context, session *session, request tableRequest) error {
	digest, err := session.query(ctx, otherReservations, text(request.Group))
	if err != nil {
		return err
	}
	all, err := readReservations(ctx, session, request.Stream, request.spellings)
	if err != nil {
		return err
	}
	changed, err := request.decide(all)
	if err != nil || request.DryRun {
		return err
	}
	inherited, err := request.inherited(ctx, session, all)
	if err != nil {
		return err
	}
	s.reserved.note(request, all, inherited)
	if len(changed) == 0 {
		return nil
	}
	statements := []statement{sql(begin), sql(lockCreation), sql(checkReservations, text(request.Group), text(string(digest[0][0])))}
	for _, r := range changed {
		stored, err := json.Marshal(r)
		if err != nil {
			return err
		}
		statements = append(statements, sql(storeReservation, text(r.stream), text(r.group), text(string(stored))))
	}
	err = session.exec(ctx, append(statements, sql("commit"))...)
	if code, _ := sqlState(err); code == codeDivisionByZero {
		session.due = []string{"rollback"}
		return errReservationsChanged
	}
	return err
}

// decide returns the reservations to store, or the fault that refuses the request.
func (q tableRequest) decide(all []reservation) (changed []reservation, err error) {
	for _, table := range slices.Sorted(maps.Keys(q.wanted.Tables)) {
		if rivals := q.rivals(all, table); len(rivals) > 0 {
			return nil, q.refusal(table, rivals)
		}
	}
	own := reservation{Tables: map[string]tableSource{}, group: q.Group}
	for _, other := range all {
		if other.stream == q.Stream {
			own = other
			continue
		}
		if other.inferred || !other.inGroup(q.Group) {
			continue
		}
		left := other // what a partition of the group's former collection keeps
		left.Tables = maps.Clone(other.Tables)
		maps.DeleteFunc(left.Tables, func(table string, _ tableSource) bool { return q.sweeping[table] && !q.wanted.agrees(other, table) })
		if !left.equal(other) {
			changed = append(changed, left)
		}
	}
	wanted := q.wanted
	wanted.Started = wanted.Started || (own.Started && maps.Equal(own.Tables, wanted.Tables)) // its checkpoint was deleted
	if !own.equal(wanted) {
		changed = append(changed, wanted)
	}
	return changed, nil
}

// rivals returns the streams that keep the request from a table.
func (q tableRequest) rivals(all []reservation, table string) (rivals []reservation) {
	established := slices.ContainsFunc(all, func(r reservation) bool {
		return q.wanted.agrees(r, table) && (r.stream == q.Stream || !r.inferred)
	})
	for _, other := range all {
		_, fills := other.Tables[table]
		switch {
		case !fills || other.stream == q.Stream || q.wanted.agrees(other, table):
		case q.sweeping[table] && other.inGroup(q.Group): // a rebuild moves the group to another collection
		case other.inferred && established && !q.sweeping[table]:
			// Of two streams from an earlier release, the first to come here goes on, but removes no rows.
		default:
			rivals = append(rivals, other)
		}
	}
	return rivals
}

const remedyOwnTable = "Give each collection a table of its own"

func (q tableRequest) refusal(table string, rivals []reservation) error {
	first := rivals[0]
	theirs, ours := first.Tables[table].String(), q.wanted.Tables[table].String()
	if first.Tables[table].mayBe(q.wanted.Tables[table]) {
		theirs += " of another MongoDB deployment"
	}
	fault := &recovery.Fault{Cause: recovery.DestinationTaken, Err: fmt.Errorf(
		"the stream %s fills the table %s from %s, and this one would fill it from %s, so each could overwrite or remove the other's rows",
		first.stream, table, theirs, ours)}
	if q.New {
		fault.Cause = recovery.Misconfigured
	}
	if first.inGroup(q.Group) {
		fault.Remedy = fmt.Sprintf("%s. Or, to fill this table from %s and delete the rows from %s, run `tidemark rebuild`", remedyOwnTable, ours, theirs)
		return fault
	}
	var names []string
	for _, rival := range rivals {
		names = append(names, literal(rival.stream))
	}
	fault.Remedy = fmt.Sprintf("%s, and run each stream again. Or, if the other stream is gone for good, delete its checkpoint, gaps and "+
		"parked events with this SQL; its rows stay until `tidemark rebuild`. Run: delete from tidemark.streams where name in (%s);",
		remedyOwnTable, strings.Join(names, ", "))
	return fault
}

// reservedTables is what a sink remembers of the calls of Reserve.
type reservedTables struct {
	mu sync.Mutex
	// mirrors are by stream. A partition's stream has only some of the sink's.
	mirrors map[string][]*mirror
	// byOthers holds the qualified names of the tables that another group fills.
	byOthers map[string]bool
	// inherited holds the mirrors whose rows an earlier stream has written.
	inherited map[*mirror]bool
}

func (t *reservedTables) note(request tableRequest, all []reservation, inherited map[*mirror]bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.mirrors == nil {
		t.mirrors = map[string][]*mirror{}
	}
	t.mirrors[request.Stream], t.byOthers, t.inherited = request.mirrors, map[string]bool{}, inherited
	for _, r := range all {
		for table := range r.Tables {
			t.byOthers[table] = t.byOthers[table] || !r.inGroup(request.Group)
		}
	}
}

func (t *reservedTables) filledByOthers(qualified string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byOthers[qualified]
}

// mirrorsOf returns all of the sink's mirrors for a stream that has reserved nothing.
func (s *Sink) mirrorsOf(stream string) []*mirror {
	s.reserved.mu.Lock()
	defer s.reserved.mu.Unlock()
	if mirrors, known := s.reserved.mirrors[stream]; known {
		return mirrors
	}
	return s.mirrors
}
