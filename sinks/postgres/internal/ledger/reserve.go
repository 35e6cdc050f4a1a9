package ledger

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const (
	otherReservations = `
select md5(coalesce(string_agg(name || mapped::text, '' order by name), '')) from tidemark.tables
where name like '` + reservationPrefix + `%' and incarnation <> $1`
	// checkReservations divides by zero if another group has reserved something since the digest in $2 was read.
	checkReservations = `select 1 / ((` + otherReservations + `) = $2)::integer`
	storeReservation  = `
insert into tidemark.tables (name, incarnation, mapped) values ('` + reservationPrefix + `' || $1, $2, $3::json)
on conflict (name) do update set incarnation = excluded.incarnation, mapped = excluded.mapped`

	// RemedyOwnTable is the remedy for two collections that would fill one table.
	RemedyOwnTable = "Give each collection a table of its own, or list them all in the from of one table that has an origin"
)

var errReservationsChanged = errors.New("another stream has reserved tables meanwhile")

// TableRequest is a pipeline.Reservation with its targets resolved to tables. All of its tables' names are qualified.
type TableRequest struct {
	// Spellings gives the qualified name for each name that a target could have for one of the sink's tables.
	Spellings map[string]string
	// Histories says which of the tables are histories.
	Histories map[string]bool
	// Reserve sets these, unless it is a dry run. FilledByOthers holds the tables that another group of streams fills.
	// Inherited says, for each target that the stream fills, whether an earlier stream has written its rows.
	FilledByOthers, Inherited map[string]bool

	// Location says how the binary reaches this database, for advice.
	Location pipeline.Location

	asked  pipeline.Reservation
	wanted reservation
	// sweeping holds the tables from which the stream is about to remove extra rows.
	sweeping map[string]bool
	// parents holds the parent table of each target.
	parents map[string]string
	// originOf has an entry for each table with origins.
	originOf map[string]func(pipeline.Namespace) string
}

// NewTableRequest returns a request that has no tables yet.
func NewTableRequest(r pipeline.Reservation) *TableRequest {
	wanted := reservation{Format: reservationFormat, Cluster: r.Cluster, Tables: map[string]tableSource{}, Started: !r.New, stream: r.Stream, group: r.Group}
	return &TableRequest{
		Spellings: map[string]string{}, Histories: map[string]bool{}, asked: r, wanted: wanted,
		sweeping: map[string]bool{}, parents: map[string]string{}, originOf: map[string]func(pipeline.Namespace) string{},
	}
}

// Add asks for one of a target's tables, if the stream fills that target. The parent table must be added first.
func (q *TableRequest) Add(target, table string) {
	sources := q.asked.Sources[target]
	switch selected, hasOrigins := q.asked.Origins[target]; {
	case hasOrigins:
		q.wanted.Tables[table], q.originOf[table] = newOriginSource(selected, sources), selected.OriginOf
	case len(sources) > 0:
		q.wanted.Tables[table] = tableSource{Database: sources[0].Database, Collection: sources[0].Collection}
	default:
		return
	}
	q.sweeping[table] = slices.Contains(q.asked.Sweeping, target)
	q.parents[target] = cmp.Or(q.parents[target], table)
}

// Reserve stores the reservation, or returns a fault if another stream fills one of the tables from another collection.
func (q *TableRequest) Reserve(ctx context.Context, s *wire.Session) error {
	for {
		if err := q.reserveOnce(ctx, s); !errors.Is(err, errReservationsChanged) {
			return err
		}
	}
}

// reserveOnce decides from one reading of the reservations, and stores the outcome only if that reading is still
// current. So the server never holds a lock while it waits for this process.
func (q *TableRequest) reserveOnce(ctx context.Context, s *wire.Session) error {
	group := q.asked.Group
	var digest, deleted wire.Result
	fills := FillCounts{}
	all, err := readReservations(ctx, s, q.asked.Stream, q.Spellings, wire.SQL(otherReservations, wire.Text(group)).Into(&digest),
		wire.SQL(listDeletedReservations).Into(&deleted), fills.Read(slices.Collect(maps.Values(q.parents))))
	if err != nil {
		return err
	}
	changed, err := q.decide(all)
	if err != nil {
		return err
	}
	q.FilledByOthers = map[string]bool{}
	for _, r := range all {
		for table := range r.Tables {
			q.FilledByOthers[table] = q.FilledByOthers[table] || !r.inGroup(group)
		}
	}
	q.findInherited(all, deleted, fills)
	if len(changed) == 0 || q.asked.DryRun {
		return nil
	}
	statements := []wire.Statement{wire.SQL(beginTransaction), wire.SQL(LockSchema), wire.SQL(checkReservations, wire.Text(group), wire.Text(string(digest[0][0])))}
	for _, r := range changed {
		statements = append(statements, wire.SQL(storeReservation, wire.Text(r.stream), wire.Text(r.group), wire.Text(Encode(r))))
	}
	err = s.Exec(ctx, append(statements, wire.SQL("commit"))...)
	if wire.Code(err) == wire.CodeDivisionByZero {
		s.RunWithNext("rollback")
		return errReservationsChanged
	}
	return err
}

// decide returns the reservations to store, or the fault that denies the request.
func (q *TableRequest) decide(all []reservation) (changed []reservation, err error) {
	for _, table := range slices.Sorted(maps.Keys(q.wanted.Tables)) {
		if conflicting := q.conflicting(all, table); len(conflicting) > 0 {
			return nil, q.conflictFault(table, conflicting)
		}
		if err := q.checkOnlyWriter(all, table); err != nil {
			return nil, err
		}
	}
	own := reservation{Tables: map[string]tableSource{}, group: q.asked.Group}
	for _, other := range all {
		if other.stream == q.asked.Stream {
			own = other
			continue
		}
		if other.inferred || !other.inGroup(q.asked.Group) {
			continue
		}
		kept := other // a partition of the group's former collection loses the tables that a rebuild takes over
		kept.Tables = maps.Clone(other.Tables)
		for table := range other.Tables {
			switch source, keeps := q.afterSweep(other, table); {
			case !q.sweeping[table]:
			case keeps:
				kept.Tables[table] = source
			default:
				delete(kept.Tables, table)
			}
		}
		if !kept.equal(other) {
			changed = append(changed, kept)
		}
	}
	for _, table := range slices.Sorted(maps.Keys(q.wanted.Tables)) {
		if err := q.checkNotRemoved(own, table); err != nil {
			return nil, err
		}
	}
	wanted := q.wanted
	wanted.Started = wanted.Started || (own.Started && maps.Equal(own.Tables, wanted.Tables)) // its checkpoint was deleted
	if !own.equal(wanted) {
		changed = append(changed, wanted)
	}
	return changed, nil
}

// conflicting returns the reservations that keep the request from having a table.
func (q *TableRequest) conflicting(all []reservation, table string) (conflicting []reservation) {
	established := slices.ContainsFunc(all, func(r reservation) bool {
		return q.wanted.agrees(r, table) && (r.stream == q.asked.Stream || !r.inferred)
	})
	for _, other := range all {
		source, fills := other.Tables[table]
		switch {
		case !fills || source.Removed || other.stream == q.asked.Stream || q.wanted.agrees(other, table):
		case q.sweeping[table] && other.inGroup(q.asked.Group): // a rebuild moves the group to another collection
		case other.inferred && established && !q.sweeping[table]:
			// Two streams from a release without reservations already share the table. The first to get here goes
			// on and the other halts. Neither may remove rows until the other has run without the table.
		default:
			conflicting = append(conflicting, other)
		}
	}
	return conflicting
}

func (q *TableRequest) conflictFault(table string, conflicting []reservation) error {
	first := conflicting[0]
	theirs, ours := first.Tables[table].String(), q.wanted.Tables[table].String()
	if first.Tables[table].mayShareTable(q.wanted.Tables[table], false) {
		theirs += " of another MongoDB deployment"
	}
	fault := &recovery.Fault{Cause: recovery.DestinationTaken, Err: fmt.Errorf(
		"the stream %s fills the table %s from %s, and this one would fill it from %s, so each could overwrite or remove the other's rows",
		first.stream, table, theirs, ours)}
	if q.asked.New {
		fault.Cause = recovery.Misconfigured
	}
	if first.inGroup(q.asked.Group) && first.Tables[table].sharesOrigin(q.wanted.Tables[table]) {
		return sharedOriginFault(table, first.Tables[table], q.wanted.Tables[table], fault.Cause)
	}
	if first.inGroup(q.asked.Group) {
		fault.Remedy = fmt.Sprintf("%s. Or, to fill this table from %s and delete the rows from %s, run `tidemark rebuild`", RemedyOwnTable, ours, theirs)
		return fault
	}
	var names []string
	for _, other := range conflicting {
		names = append(names, cmp.Or(other.group, other.stream))
	}
	fault.Remedy = RemedyOwnTable + ", and run each stream again. Or, if the other stream is gone for good, its rows can stay until " +
		"`tidemark rebuild`; " + AdviseForget(q.Location, slices.Compact(names)...)
	return fault
}

// checkOnlyWriter returns a fault if the table is a history that another running stream fills. Two streams are never at
// the same position, so a repair by one would take the other's versions for wrong ones.
func (q *TableRequest) checkOnlyWriter(all []reservation, table string) error {
	at := slices.IndexFunc(all, func(other reservation) bool {
		_, fills := other.Tables[table]
		return fills && other.running && !other.inGroup(q.asked.Group)
	})
	if !q.Histories[table] || at < 0 {
		return nil
	}
	fault := &recovery.Fault{
		Cause:  recovery.DestinationTaken,
		Err:    fmt.Errorf("the stream %s is running and fills the history %s, which only one stream can fill at a time", all[at].stream, table),
		Remedy: "Give this stream another history, or stop the other stream and run again. If that one was killed, wait until its lease has expired",
	}
	if q.asked.New {
		fault.Cause = recovery.Misconfigured
	}
	return fault
}

// findInherited finds the parent tables that an earlier stream has filled from the same collection.
//
// A stream under a new name, or one whose checkpoint was deleted, finds the earlier stream's rows. Documents may have been
// deleted since that stream stopped, so the table needs a rebuild and not just a copy. If no stream has filled a table,
// its rows are the user's, and a copy keeps them.
//
// A stream that has run only once made its reservation before it had a checkpoint, so Started is false. The table's fill
// count shows whether it wrote.
func (q *TableRequest) findInherited(all []reservation, ofDeletedStreams wire.Result, fills FillCounts) {
	for _, row := range ofDeletedStreams {
		deleted := reservation{deleted: true}
		if err := json.Unmarshal(row[0], &deleted); err == nil { // a record that cannot be read proves nothing
			all = append(all, deleted)
		}
	}
	q.Inherited = map[string]bool{}
	for target, table := range q.parents {
		var earlier, doubtful bool
		for _, r := range all {
			switch _, has := r.Tables[table]; {
			case !has:
			case !q.wanted.agrees(r, table):
				doubtful = true
			case r.deleted || (r.stream == q.asked.Stream && q.asked.New):
				earlier = earlier || r.Started || fills[table] > 0
			case r.stream == q.asked.Stream:
			case r.running && (r.Cluster == "" || q.asked.Cluster == ""): // it may be writing rows of another deployment
				doubtful = true
			case r.running: // it may be behind, or have crashed with its lease held, and never apply its deletes
				earlier = earlier || r.Started || r.inferred || fills[table] > 0
			default:
				earlier = true
			}
		}
		q.Inherited[target] = earlier && !doubtful
	}
}
