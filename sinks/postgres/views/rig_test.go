package views_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/views"
)

// rig drives a Postgres sink as the pipeline would, with the mirrors orders and customers and with events that a test builds.
type rig struct {
	*testing.T
	// pool is the sink's, and admin is that of anybody else.
	pool, admin *pgxpool.Pool
	bid         pipeline.Bid
	orders      mapping.Spec

	sink  *postgres.Sink
	lease pipeline.Lease
}

// emptyDatabase is much quicker than a new database, whose connections must read the catalog again.
const emptyDatabase = `
do $$
declare
    name text;
begin
    for name in select nspname from pg_namespace where nspname !~ '^(pg_|information_schema)' loop
        execute format('drop schema %I cascade', name);
    end loop;
end $$;
create schema public;
grant usage on schema public to public`

// runRigs runs the cases one after another, each in an empty database.
func runRigs(t *testing.T, all map[string]func(*rig)) {
	for name, run := range all {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, shared.pool)
			r.admin = shared.admin
			r.sql(emptyDatabase)
			run(r)
		})
	}
}

func newRig(t *testing.T, pool *pgxpool.Pool) *rig {
	return &rig{
		T: t, pool: pool, admin: pool, bid: pipeline.Bid{Stream: "s", Group: "s", Owner: "test", Lease: time.Hour, Report: []byte(`{}`)},
		orders: mapping.Spec{Columns: []mapping.Column{
			{Name: "customer", Type: mapping.TypeText}, {Name: "total", Type: mapping.TypeBigint}, {Name: "items", Type: mapping.TypeBigint},
		}},
	}
}

func (r *rig) connect(config *pgxpool.Config) *pgxpool.Pool {
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(r.Context()), config)
	r.must(err)
	r.Cleanup(pool.Close)
	return pool
}

// other returns a rig for another process, with the same database.
func (r *rig) other(stream, group string) *rig {
	other := newRig(r.T, r.pool)
	other.admin, other.bid.Stream, other.bid.Group, other.bid.Partition = r.admin, stream, group, stream != group
	return other
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func sqlView(name, query string, options ...views.Option) postgres.Projector {
	return views.New(strings.Split(name, "."), query, options...)
}

func (r *rig) newSink(declared ...postgres.Projector) {
	customers := mapping.Spec{Columns: []mapping.Column{{Name: "country", Type: mapping.TypeText}, {Name: "rate", Type: mapping.TypeBigint}}}
	r.sink = postgres.New(r.pool, append(declared,
		postgres.Mirror("orders", pgx.Identifier{"orders"}, postgres.Mapped(r.orders)),
		postgres.Mirror("customers", pgx.Identifier{"customers"}, postgres.Mapped(customers)))...)
}

func (r *rig) release() {
	if r.lease != nil {
		r.must(r.lease.Release(context.WithoutCancel(r.Context()), r.bid.Report))
		r.lease = nil
	}
}

// tryStart does what a new process does before it writes.
func (r *rig) tryStart(declared ...postgres.Projector) error {
	r.Helper()
	r.release()
	r.newSink(declared...)
	if err := r.sink.Prepare(r.Context()); err != nil {
		return err
	}
	lease, err := r.sink.Acquire(r.Context(), r.bid)
	r.must(err)
	r.lease = lease
	r.Cleanup(r.release)
	if err := r.sink.Reserve(r.Context(), pipeline.Reservation{Stream: r.bid.Stream, Group: r.bid.Group}); err != nil {
		return err
	}
	return r.fit()
}

func (r *rig) fit() error {
	targets := []string{"orders", "customers"}
	for _, v := range r.sink.Views() {
		targets = append(targets, v.Name)
	}
	for _, target := range targets {
		if _, err := r.sink.Fit(r.Context(), target, true); err != nil {
			return err
		}
	}
	return nil
}

// start starts a process, and fills its views in the order given.
func (r *rig) start(declared ...postgres.Projector) {
	r.Helper()
	r.must(r.tryStart(declared...))
	for _, v := range r.sink.Views() {
		r.fill(v.Name)
	}
}

type viewAttempt interface {
	pipeline.Attempt
	pipeline.PartialProjector
	pipeline.Unparker
	pipeline.ViewWriter
	pipeline.Walker
}

// attempt runs and commits an attempt. If the tables were altered, it fits them again and repeats the attempt.
func (r *rig) attempt(do func(context.Context, viewAttempt) error) error {
	once := func() error {
		a, _, err := r.lease.Begin(r.Context(), 0)
		if err != nil {
			return err
		}
		defer a.Rollback(r.Context())
		if err := do(r.Context(), a.(viewAttempt)); err != nil {
			return err
		}
		return a.Commit(r.Context(), checkpoint.NewLedger(checkpoint.Checkpoint{Position: checkpoint.Position{}.Next()}, 1)[0])
	}
	if err := once(); !errors.Is(err, pipeline.ErrDestinationChanged) {
		return err
	}
	if err := r.fit(); err != nil {
		return err
	}
	return once()
}

func (r *rig) tryFill(name string) (obstacle string, err error) {
	err = r.attempt(func(ctx context.Context, a viewAttempt) (err error) {
		obstacle, err = a.FillView(ctx, name, false)
		return err
	})
	return obstacle, err
}

// fill calls FillView until no obstacle is left.
func (r *rig) fill(name string) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); ; {
		obstacle, err := r.tryFill(name)
		r.must(err)
		if obstacle == "" {
			r.must(r.fit())
			return
		}
		if time.Now().After(deadline) {
			r.Fatalf("the fill of %s waits because %s", name, obstacle)
		}
	}
}

func (r *rig) stop(name string) error {
	return r.attempt(func(ctx context.Context, a viewAttempt) error { return a.StopView(ctx, name) })
}

func (r *rig) trySpan(events ...pipeline.Event) error {
	for i := range events {
		events[i].Position = checkpoint.Position{}.At(fmt.Appendf(nil, "%05d", i))
		if events[i].ClusterTime == 0 {
			events[i].ClusterTime = checkpoint.Time(1000 + i)
		}
	}
	return r.attempt(func(ctx context.Context, a viewAttempt) error { return a.Project(ctx, events) })
}

func (r *rig) span(events ...pipeline.Event) {
	r.Helper()
	r.must(r.trySpan(events...))
}

func (r *rig) compare(name string, mode pipeline.WalkMode) pipeline.Findings {
	r.Helper()
	walk := pipeline.Walk{ID: rand.Text(), Target: name, Mode: mode}
	r.must(r.attempt(func(ctx context.Context, a viewAttempt) error { return a.CompareView(ctx, walk) }))
	findings, ended, err := r.sink.Findings(r.Context(), r.bid.Stream, walk)
	if err != nil || !ended {
		r.Fatalf("the walk has no findings (%v)", err)
	}
	return findings
}

func (r *rig) damage(name string) string {
	r.Helper()
	found, err := r.sink.Inspect(r.Context(), r.bid.Stream, nil)
	r.must(err)
	return found[name].Damage
}

func (r *rig) behind(name string) bool {
	r.Helper()
	states, err := r.sink.ViewStates(r.Context())
	r.must(err)
	return states[name].Behind
}

func (r *rig) sql(script string) {
	r.Helper()
	_, err := r.admin.Exec(r.Context(), script)
	r.must(err)
}

// rowsOf returns the SQL for a query's rows as one text, in sorted order.
func rowsOf(query string) string {
	return `select coalesce(string_agg(q::text, ' ' order by q::text collate "C"), '') from (` + query + `) q`
}

func (r *rig) rows(query string) (got string) {
	r.Helper()
	r.must(r.admin.QueryRow(r.Context(), rowsOf(query), pgx.QueryExecModeExec).Scan(&got))
	return got
}

func (r *rig) want(query, want string) {
	r.Helper()
	if got := r.rows(query); got != want {
		r.Fatalf("%s\n got: %s\nwant: %s", query, got, want)
	}
}

// wantKept checks that a view equals a query that has rows, and has no damage.
func (r *rig) wantKept(name, query string) {
	r.Helper()
	want := r.rows(query)
	r.want("table "+name, want)
	if damage := r.damage(name); damage != "" || want == "" {
		r.Fatalf("%s has the rows %q and the damage %q", name, want, damage)
	}
}

func (r *rig) wantFault(err error, cause recovery.Cause, texts ...string) {
	r.Helper()
	_ = r.fault(err, cause, texts...)
}

// fault is wantFault, and returns the fault.
func (r *rig) fault(err error, cause recovery.Cause, texts ...string) *recovery.Fault {
	r.Helper()
	fault, ok := errors.AsType[*recovery.Fault](err)
	if !ok || fault.Cause != cause {
		r.Fatalf("got %v, want a fault of %s", err, cause)
	}
	for _, text := range texts {
		if !strings.Contains(fault.Error(), text) {
			r.Fatalf("%q is missing from: %v", text, fault)
		}
	}
	return fault
}

// runRemedy runs the SQL at the end of a fault's remedy.
func (r *rig) runRemedy(fault *recovery.Fault) {
	r.Helper()
	r.sql(fault.Remedy[strings.LastIndex(strings.ToLower(fault.Remedy), "run: ")+len("run: "):])
}

func put(collection string, document bson.M) pipeline.Event {
	raw, err := bson.Marshal(document)
	if err != nil {
		panic(err)
	}
	id := bson.Raw(raw).Lookup("_id")
	key, err := bsonjson.AppendKey(nil, id)
	if err != nil {
		panic(err)
	}
	return pipeline.Event{Op: pipeline.OpReplace, Match: collection, Namespace: pipeline.Namespace{Database: "shop", Collection: collection}, Key: string(key), ID: id, Document: raw}
}

func putOrder(id int, customer string, total, items int) pipeline.Event {
	return put("orders", bson.M{"_id": id, "customer": customer, "total": total, "items": items, "note": "secret"})
}

func putCustomer(id, country string, rate int) pipeline.Event {
	return put("customers", bson.M{"_id": id, "country": country, "rate": rate})
}

// together makes the events one transaction of the source.
func together(at checkpoint.Time, events ...pipeline.Event) []pipeline.Event {
	for i := range events {
		events[i].ClusterTime = at
	}
	return events
}

// stock writes two customers with three orders.
func (r *rig) stock() {
	r.Helper()
	r.span(putCustomer("ann", "NO", 1), putCustomer("bob", "SE", 2), putOrder(1, "ann", 10, 1), putOrder(2, "ann", 20, 2), putOrder(3, "bob", 30, 3))
}

const (
	revenueSQL = `select c.country, count(*) as orders, sum(o.total) as total from orders o left join customers c on c.id = o.customer group by c.country`
	pricesSQL  = `select o.id, o.total / o.items / c.rate as price from orders o join customers c on c.id = o.customer`

	isHidden = `(relnamespace = 'tidemark'::regnamespace and relreplident = 'f' and relname <> 'view_marks')`
	// firstHidden is the name of a hidden table.
	firstHidden = `(select oid::regclass from pg_class where ` + isHidden + ` limit 1)`

	// viewObjects counts the triggers, functions, tables and indexes that keep views, and the staging schemas.
	viewObjects = `select (select count(*) from pg_trigger where tgname like 'tidemark\_view%') + (select count(*) from pg_proc where proname ~ '^view_[0-9a-f]{16}')
	+ (select count(*) from pg_class where relpersistence = 'p' and (relname like '%\_tidemark\_view\_%' or ` + isHidden + `))
	+ (select count(*) from pg_namespace where nspname like 'tidemark\_new%')`
)
