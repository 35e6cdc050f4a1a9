package postgres_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestWhatUsersAddToATable(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"a former child keeps their column":              aFormerChildKeepsOwnColumns,
		"a rebuild triggers no foreign key's action":     emptyingTriggersNoForeignKeyAction,
		"an exchange loses no update of theirs":          anExchangeLosesNoConcurrentUpdate,
		"a cascade spares a parked document of any id":   aCascadeSparesEveryKindOfID,
		"a projector may create partitions":              aProjectorMayCreatePartitions,
		"a renamed constraint is noticed":                aRenamedConstraintIsNoticed,
		"one altered table among many is named":          theAlteredTableIsNamed,
		"a delete waits for its policy":                  aDeleteWaitsForItsPolicy,
		"a virtual column is replaced":                   aVirtualColumnIsReplaced,
		"a table is inherited from a stream that hangs":  aHeldLeaseIsInherited,
		"a table stays inherited as others are reserved": anotherPartitionKeepsInheritance,
	})
}

func aFormerChildKeepsOwnColumns(r *harness) {
	document := insert(1, "items", bson.A{"x"})
	r.start(halting, mirror(orders))
	r.span(document)
	r.sql(`alter table items add note text; update items set note = 'mine'`)
	r.start(halting, mirror(byID))
	r.rebuildWith(document)
	r.want(`select note from items`, "mine")

	r.must(r.prepare(mirror(mapping.Spec{ID: orders.ID, Columns: []mapping.Column{numberN, maskedEmail}})))
	_, err := r.sink.Fit(r.Context(), "orders", true)
	r.wantFault(err, recovery.MappingChanged, `the table "items", which is no longer mapped`)
}

func emptyingTriggersNoForeignKeyAction(r *harness) {
	document := insert(1, "n", 1, "email", "a", "items", bson.A{"x"})
	r.start(halting, mirror(orders))
	r.span(document)
	r.sql(`alter table orders add unique (email);
create table letters (email text references orders (email) on update cascade); insert into letters values ('a');
create table picks (parent_id bigint, position integer, foreign key (parent_id, position) references items on delete cascade);
insert into picks values (1, 0)`)
	r.start(halting, mirror(mapping.Spec{ID: orders.ID, Columns: []mapping.Column{wholeDoc}}))
	r.rebuildWith(document)
	r.want(`select email from letters union all select count(*)::text from picks union all select count(n)::text from orders`, "a 1 0")
}

// An update that waits for a row which is then deleted changes nothing, even if a row with that key comes back.
func anExchangeLosesNoConcurrentUpdate(r *harness) {
	for _, column := range []string{"n integer", "n integer not null check (n in (1, 2))"} { // the second accepts no temporary value
		r.sql(`drop table if exists orders; create table orders (id bigint primary key, ` + column + ` unique, email text, note text)`)
		r.start(halting, mirror(byID))
		r.span(insert(1, "n", 1), insert(2, "n", 2))
		updated := make(chan error, 1)
		r.must(r.attemptOnce(func(ctx context.Context, a fullAttempt) error {
			r.must(a.Project(ctx, []pipeline.Event{replace(1, "n", 2), replace(2, "n", 1)}))
			go func() {
				_, err := r.pool.Exec(ctx, `update orders set note = 'mine' where id = 1`)
				updated <- err
			}()
			integration.Eventually(r.T, "the update to wait for a lock", func() error {
				if r.value(`select 1 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'`) == "" {
					return errors.New("no backend is waiting")
				}
				return nil
			})
			return nil
		}))
		r.must(<-updated)
		r.want(`select concat(n, note) from orders order by id`, "2mine 1")
	}
}

func aCascadeSparesEveryKindOfID(r *harness) {
	uuid := func(b byte) bson.Binary {
		return bson.Binary{Subtype: bson.TypeBinaryUUID, Data: bytes.Repeat([]byte{b}, 16)}
	}
	legacyUUID := func(data string) bson.Binary { return bson.Binary{Subtype: bson.TypeBinaryUUIDOld, Data: []byte(data)} }
	for _, c := range []struct {
		kind               mapping.IDKind
		column             string
		referred, referrer any
	}{
		{mapping.IDUUID, "uuid", uuid(1), uuid(0xfb)},
		{mapping.IDUUID, "uuid", legacyUUID("fedcba9876543210"), legacyUUID("0123456789abcdef")},
		{mapping.IDBigint, "numeric(10, 2)", 1, 2.0},
		{mapping.IDObjectID, "text", bson.NewObjectID(), bson.NewObjectID()},
		{mapping.IDString, "text", "a", "b"},
		{mapping.IDString, "text", "a", "123"},
		{mapping.IDString, "text", "a", "{\"\\/\b\f\n\r\t\x01\x1f\x7f\u2028é<"},
		{mapping.IDString, "text", "a", strings.Repeat("x", 2500)},
	} {
		r.sql(`drop table if exists orders; create table orders (id ` + c.column + ` primary key, n integer unique,
up integer references orders (n) on delete cascade)`)
		spec := mapping.Spec{ID: c.kind, Columns: []mapping.Column{numberN, {Name: "up", Type: mapping.TypeInteger}}}
		if id, ok := c.referrer.(bson.Binary); ok && id.Subtype == bson.TypeBinaryUUIDOld {
			spec.LegacyUUID = mapping.LegacyUUIDCSharp
		}
		r.start(parking, mirror(spec))
		r.sql(`delete from tidemark.parked`)
		r.span(insert(c.referred, "n", 1), insert(c.referrer, "n", 2, "up", 1))
		r.span(replace(c.referrer, "n", 0.5))
		r.span(remove(c.referred))
		if got := r.value(`select n from orders order by n`); got != "1 2" {
			r.Errorf("with the %s id %.20q, the rows left are %q", c.kind, fmt.Sprint(c.referrer), got)
		}
	}
}

func aProjectorMayCreatePartitions(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer, email text) partition by list (id)`)
	errProjector := errors.New("the projector fails")
	partition := postgres.ProjectBatch("orders", func(ctx context.Context, tx postgres.Tx, changes []pipeline.Change[bson.Raw]) error {
		id := changes[0].ID.AsInt64()
		_, err := tx.Exec(ctx, fmt.Sprintf(`create table if not exists orders_%d partition of orders for values in (%[1]d)`, id))
		if err == nil && id == 9 {
			return errProjector
		}
		return err
	}, postgres.Named("partitions"))
	r.start(halting, partition, mirror(byID))
	if err := r.spanWithoutRefit(insert(9)); !errors.Is(err, errProjector) {
		r.Fatalf("the projector's error has become %v", err)
	}
	r.span(insert(1))
	r.span(insert(2))
	r.want(`select id from orders order by id`, "1 2")

	r.fit("orders", false)
	r.wantDestinationChanged(`alter table orders alter email type varchar(3)`, insert(1))
}

func aRenamedConstraintIsNoticed(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer constraint earlier references orders deferrable, email text)`)
	r.start(halting, mirror(byID))
	r.sql(`alter table orders rename constraint earlier to later`)
	r.span(insert(1))
}

func theAlteredTableIsNamed(r *harness) {
	var mirrors []postgres.Projector
	for _, name := range []string{"plain", `o"d{d}, \one`, "guarded", "guarded_too"} {
		mirrors = append(mirrors, postgres.Mirror("orders", pgx.Identifier{name}))
	}
	r.start(halting, mirrors...)
	r.sql(`alter table guarded enable row level security; alter table guarded_too enable row level security`)
	for name, change := range map[string]string{
		`"o""d{d}, \one"`: `alter table "o""d{d}, \one" add note text`, `"guarded_too"`: `create policy p on guarded_too using (true)`,
	} {
		r.span(replace(1))
		r.sql(change)
		if err := r.spanWithoutRefit(replace(1)); !errors.Is(err, pipeline.ErrDestinationChanged) || !strings.Contains(err.Error(), name) {
			r.Fatalf("after %s, the attempt returned %v", change, err)
		}
	}
}

func aDeleteWaitsForItsPolicy(owner *harness) {
	owner.must(owner.prepare(mirror(orders)))
	user := "writer_" + strings.ToLower(rand.Text())
	owner.sql(fmt.Sprintf(`create role %s; grant usage on schema tidemark to %[1]s;
grant select, insert, update, delete on all tables in schema tidemark, public to %[1]s`, user))
	defer owner.sql(fmt.Sprintf(`drop owned by %s; drop role %[1]s`, user))
	config := owner.pool.Config()
	config.ConnConfig.RuntimeParams["role"] = user
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(owner.Context()), config)
	owner.must(err)
	defer pool.Close()
	r := &harness{T: owner.T, pool: pool}
	defer r.release()
	r.start(parking, mirror(orders))

	allowAllButDelete := func(table string) {
		owner.sql(fmt.Sprintf(`alter table %s enable row level security; create policy reads on %[1]s for select using (true);
create policy adds on %[1]s for insert with check (true); create policy changes on %[1]s for update using (true)`, table))
	}
	allowAllButDelete("orders")
	r.span(insert(1), insert(2, "items", bson.A{"x"}), insert(3, "draft", true), remove(4))
	r.span(replace(1, "n", 1))
	r.wantFault(r.trySpan(insert(5), remove(5)), recovery.SinkRefused, "no policy for delete")
	r.wantFault(r.trySpan(replace(1, "draft", true)), recovery.SinkRefused, "no policy for delete")
	owner.runRemedy(r.fault(r.trySpan(remove(1)), recovery.SinkRefused, `"orders" has row-level security`))
	r.span(remove(1))

	allowAllButDelete("items")
	owner.runRemedy(r.fault(r.trySpan(replace(2)), recovery.SinkRefused, `"items" has row-level security`))
	r.span(replace(2))
	owner.want(`select id from orders union all select parent_id from items union all select number from tidemark.parked`, "2")
}

func aVirtualColumnIsReplaced(r *harness) {
	if r.value(`select current_setting('server_version_num')::integer >= 180000`) != "true" {
		r.Skip("virtual columns came with Postgres 18")
	}
	r.sql(`create table orders (id bigint primary key, n integer generated always as (1) virtual, email text)`)
	r.must(r.prepare(mirror(byID)))
	_, err := r.sink.Fit(r.Context(), "orders", false)
	r.runRemedy(r.fault(err, recovery.Misconfigured, "is generated"))
	r.start(halting, mirror(byID))
	r.span(insert(1, "n", 2))
	r.want(`select n from orders`, "2")
}

func aHeldLeaseIsInherited(r *harness) {
	r.must(r.prepare(mirror(mapping.Spec{})))
	r.sql(`insert into orders values ('1', '{}')`)
	inherits := func(earlier reserver, cluster string) bool {
		earlier.request.Cluster = cluster
		r.must(r.reserveAs(earlier)) // its lease stays held
		sources := map[string][]pipeline.Namespace{"orders": {{Database: "shop", Collection: "orders"}}}
		r.must(r.sink.Reserve(r.Context(), pipeline.Reservation{Stream: "renamed", Group: "renamed", New: true, Cluster: "one", Sources: sources}))
		return r.fit("orders", false).Inherited
	}
	if inherits(newReserver("first", "shop.orders", "orders").isNew(), "one") {
		r.Fatal("the user's rows are mistaken for those of a stream that has written nothing")
	}
	if inherits(newReserver("first", "shop.orders", "orders"), "") {
		r.Fatal("the rows of a running stream whose deployment is unknown are inherited")
	}
	if !inherits(newReserver("first", "shop.orders", "orders"), "one") {
		r.Fatal("the rows of a stream that holds its lease are not inherited")
	}
}

// The partitions of a Kafka source share a sink, and each reserves only the tables of its own collection.
func anotherPartitionKeepsInheritance(r *harness) {
	r.must(r.prepare(mirror(mapping.Spec{}), postgres.Mirror("rates", pgx.Identifier{"rates"})))
	r.sql(`insert into orders values ('1', '{}')`)
	r.must(r.reserveAs(newReserver("earlier", "shop.orders", "orders")))
	r.sql(`delete from tidemark.streams`)
	for _, name := range []string{"orders", "rates"} {
		sources := map[string][]pipeline.Namespace{name: {{Database: "shop", Collection: name}}}
		r.must(r.sink.Reserve(r.Context(), pipeline.Reservation{Stream: "log/" + name + "-0", Group: "log", New: true, Sources: sources}))
		if !r.fit("orders", false).Inherited {
			r.Fatalf("the table orders is not inherited once the table %s is reserved", name)
		}
	}
}
