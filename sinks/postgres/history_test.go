package postgres_test

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestSoftDeletesAndHistories(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"list the changes that a copy has not reached":     changesAheadOfACopyAreListed,
		"park a history's versions whole and masked":       versionsAreParkedWholeAndMasked,
		"add no version for a new column":                  newColumnAddsNoVersion,
		"lose the clear values of a new mask":              newMaskLeavesNoClearValueInThePast,
		"refuse a mask while a former history has values":  formerHistoryStopsAMask,
		"mark and list only a dropped origin's documents":  droppedOriginIsMarked,
		"mark before a unique value is taken again":        markFreesAUniqueValue,
		"list a repeated change once":                      repeatedChangesAreListedOnce,
		"refuse a second running stream":                   secondRunningStreamIsRefused,
		"list a drop before a reused _id":                  dropIsListedBeforeAReusedID,
		"keep a write that waits when its delete comes":    waitingWriteOutlastsItsDelete,
		"lose clear values if a masking change is dropped": droppedMaskingChangesLeaveNoClearValue,
		"match a model": pastMatchesAModel,
	})
}

const allVersions = `select format('%s.%s=%s,%s', id, version, op, n) from past order by id, version`

func withPast(spec mapping.Spec) mapping.Spec {
	spec.Deletes, spec.History = mapping.DeletesSoft, mapping.History{Table: "past"}
	return spec
}

// changed returns a change with images. after is an insert, or a delete, and before is an insert.
func changed(before, after pipeline.Event) pipeline.Event {
	if after.Op == pipeline.OpInsert {
		after.Op = pipeline.OpUpdate
	}
	after.Before = before.Document
	return after
}

// rebuildBoth rebuilds the table orders and its history.
func (r *harness) rebuildBoth(documents ...pipeline.Event) {
	r.Helper()
	for _, target := range []string{"orders", "past"} {
		walk := r.begin(pipeline.Walk{ID: rand.Text(), Target: target, Mode: pipeline.WalkRepair, Rebuild: true})
		r.span(chunkOf(walk, documents...)...)
		r.finish(walk)
	}
}

func changesAheadOfACopyAreListed(r *harness) {
	r.start(halting, mirror(withPast(orders)))
	walks := []pipeline.Walk{r.beginWalk("orders", pipeline.WalkCopy), r.beginWalk("past", pipeline.WalkCopy)}
	for _, e := range []pipeline.Event{
		changed(insert(1, "n", 0), insert(1, "n", 1)), changed(insert(1, "n", 1), insert(1, "n", 2)),
		changed(insert(2, "n", 5, "items", bson.A{"a"}), remove(2)), insert(3, "n", 9),
	} {
		e.Uncopied = []string{"orders", "past"}
		r.span(e)
	}
	for _, walk := range walks {
		r.span(chunkOf(walk, insert(1, "n", 2), insert(3, "n", 9), insert(4, "n", 4))...)
	}
	r.want(allVersions, "1.1=copy,0 1.2=update,1 1.3=update,2 2.1=copy,5 2.2=delete,5 3.1=insert,9 4.1=copy,4")
	r.want(`select id || '=' || n from orders where deleted_at is not null`, "2=5")
	r.want(allItems, "2.0=a")

	// A log gives the deletes of a dropped collection without their documents, and may repeat them.
	r.span(remove(4), remove(4), remove(2), remove(77))
	r.want(`select format('%s.%s=%s', id, version, n) from past where op = 'delete' order by id`, "2.2=5 4.2=4")
}

func maskedOrders() mapping.Spec {
	spec := withPast(orders)
	spec.Columns = []mapping.Column{orders.Columns[0], {Name: "email", Type: mapping.TypeText, Mask: mapping.MaskUnkeyedSHA256}}
	return spec
}

const emailDigest = `encode(sha256('` + clearEmail + `'), 'hex')`

func (r *harness) wantNoClearEmail() {
	r.Helper()
	r.wantClearEmailIn("")
	r.want(`select number from tidemark.parked where position('`+clearEmail+`' in event) > 0`, "")
}

func versionsAreParkedWholeAndMasked(r *harness) {
	r.start(parking, mirror(maskedOrders()))
	states := many(4, func(i int) pipeline.Event { return insert(1, "n", bson.A{0, 1.5, 2, 3}[i], "email", clearEmail) })
	r.span(states[0], changed(states[0], states[1]), insert(2, "n", 0), changed(states[1], states[2]))
	r.span(changed(states[2], states[3]), changed(states[3], remove(1)))
	r.want(`select n from orders where id = 1 and deleted_at is not null`, "3")
	r.wantNoClearEmail()

	// A repair must not put a version before the parked ones.
	r.rebuildBoth(insert(2, "n", 0))
	r.want(allVersions, "1.1=insert,0 2.1=insert,0")

	entries := r.wantParked("1 1 1 1")
	r.retry(entries...)
	r.wantParked("1 1 1 1")
	r.must(r.attempt(func(ctx context.Context, a fullAttempt) error { return a.Drop(ctx, []int64{entries[0].Number}) }))
	r.retry(entries[1:]...)
	r.wantParked("")
	r.want(allVersions, "1.1=insert,0 1.2=update,2 1.3=update,3 1.4=delete,3 2.1=insert,0")
	r.want(`select count(*) from past where email = `+emailDigest, "4")
}

func newColumnAddsNoVersion(r *harness) {
	spec := withPast(orders)
	spec.Columns = orders.Columns[:1]
	r.start(halting, mirror(spec))
	first, second := insert(1, "n", 0, "email", "a"), insert(1, "n", 1, "email", "b")
	r.span(first, changed(first, second), insert(2, "n", 0), insert(3, "n", 0))

	spec.Columns = slices.Concat(orders.Columns[:2], []mapping.Column{{Name: "source", Meta: mapping.MetaCollection}})
	r.start(halting, mirror(spec))
	r.rebuildBoth(second, insert(2, "n", 0), insert(3, "n", 5, "email", "c"))
	const emails = `select format('%s.%s=%s', id, version, email) from past order by id, version`
	r.want(emails, "1.1= 1.2=b 2.1= 3.1= 3.2=c")
	r.want(`select source from orders`, "orders orders orders")

	// Once the column is filled, a difference in it is a change that the history has missed.
	r.rebuildBoth(second, insert(2, "n", 0, "email", "d"), insert(3, "n", 5, "email", "c"))
	r.want(emails, "1.1= 1.2=b 2.1= 2.2=d 3.1= 3.2=c")

	spec.Columns = orders.Columns[:1]
	r.start(halting, mirror(spec))
	r.rebuildBoth(second, insert(2, "n", 0), insert(3, "n", 5))
	r.want(emails, "1.1= 1.2=b 2.1= 2.2=d 3.1= 3.2=c")
}

func newMaskLeavesNoClearValueInThePast(r *harness) { r.addMaskAfterDeletes(3) }

func (r *harness) addMaskAfterDeletes(deleted int) {
	document := func(id int, n any) pipeline.Event {
		contact := bson.D{{Key: "email", Value: clearEmail}, {Key: "city", Value: "Lyon"}}
		return insert(id, "n", n, "contact", contact, "items", bson.A{contact}, "name", "Ann")
	}
	text := func(name, path string, mask mapping.Mask) mapping.Column {
		return mapping.Column{Name: name, Path: path, Type: mapping.TypeText, Mask: mask}
	}
	spec := func(mask mapping.Mask, more ...mapping.Column) mapping.Spec {
		return withPast(mapping.Spec{
			ID: mapping.IDBigint, MaskKey: []byte("key"),
			Columns: append(more, orders.Columns[0], text("email", "contact.email", mask), text("name", "", mapping.MaskUnkeyedSHA256),
				mapping.Column{Name: "doc", Path: ".", Type: mapping.TypeJSONB}),
			Children: []mapping.Child{{Table: "items", Columns: []mapping.Column{text("email", "", mask), text("city", "", "")}}},
		})
	}
	r.start(parking, mirror(spec("", text("former", "contact.email", ""), text("reused", "contact.email", ""))))
	r.span(many(deleted+1, func(i int) pipeline.Event { return document(i, 0) })...)
	r.span(many(deleted, func(i int) pipeline.Event { return changed(document(i+1, 0), remove(i+1)) })...)
	r.span(document(-1, "bad"), changed(document(-1, "bad"), remove(-1)))

	r.start(parking, mirror(spec(mapping.MaskUnkeyedSHA256, text("reused", "contact.city", ""))))
	r.rebuildBoth(document(0, 0))
	r.wantNoClearEmail()
	r.want(`select count(*) from past where doc #>> '{contact,city}' = 'Lyon' and name is not null`, strconv.Itoa(2*deleted+1))
	r.want(`select count(*) from items where city = 'Lyon'`, strconv.Itoa(deleted+1))
	const digests = `select id from orders where email = ` + emailDigest + ` union all select id from past where email = ` + emailDigest
	r.want(digests, "0 0")

	// A plain digest would give away what a keyed one hides.
	r.span(changed(document(0, 0), remove(0)))
	r.start(parking, mirror(spec(mapping.MaskSHA256, text("reused", "contact.city", ""))))
	r.want(digests, "")
}

func formerHistoryStopsAMask(r *harness) {
	r.start(halting, mirror(withPast(orders)))
	r.span(insert(1, "email", clearEmail))
	r.release()
	spec := maskedOrders()
	spec.History = mapping.History{}
	r.must(r.prepare(mirror(spec)))
	_, err := r.sink.Fit(r.Context(), "orders", true)
	r.runRemedy(r.fault(err, recovery.MappingChanged, "public.past, which was its history"))
	r.start(halting, mirror(spec))
	r.wantNoClearEmail()
}

func markFreesAUniqueValue(r *harness) {
	spec := orders
	spec.Deletes = mapping.DeletesSoft
	r.start(parking, mirror(spec))
	r.sql(`create unique index on orders (email) where deleted_at is null; alter table orders add check (n >= 0)`)
	r.span(insert(1, "email", "a", "n", 1), replace(1, "email", "a", "n", -1), remove(1), insert(2, "email", "a", "n", 2))
	r.wantParked("")
	const all = `select format('%s=%s,%s,%s', id, n, email, deleted_at is null) from orders order by id`
	r.want(all, "1=1,a,f 2=2,a,t")

	// The repair needs the value of a row whose delete was lost.
	r.rebuildWith(insert(3, "email", "a", "n", 3))
	r.want(all, "1=1,a,f 2=2,a,f 3=3,a,t")
}

func inCollection(collection string, e pipeline.Event) pipeline.Event {
	e.Match, e.Namespace.Collection = collection, collection
	return e
}

func droppedOriginIsMarked(r *harness) {
	spec := withPast(orders)
	spec.Origin, spec.IDColumn = "tenant", "order_id"
	r.start(halting, postgres.MirrorMany(postgres.Collections{Names: []string{"a", "b"}}, pgx.Identifier{"orders"}, postgres.Mapped(spec)))
	first, second := insert(1, "n", 0), insert(1, "n", 1, "items", bson.A{"x"})
	r.span(inCollection("a", first), inCollection("b", first), inCollection("a", changed(first, second)))
	r.span(inCollection("b", insert(2, "n", 2)), inCollection("b", changed(insert(2, "n", 2), remove(2))))
	for _, target := range []string{"orders", "past"} {
		r.finish(r.begin(pipeline.Walk{ID: rand.Text(), Target: target, Mode: pipeline.WalkRepair, Origins: pipeline.NewOriginSet("a")}))
	}
	r.want(`select format('%s%s=%s,%s', tenant, order_id, n, deleted_at is null) from orders order by 1`, "a1=1,f b1=0,t b2=2,f")
	r.want(`select sku from items`, "x")
	r.want(`select format('%s%s.%s=%s', tenant, order_id, version, op) from past order by 1`,
		"a1.1=insert a1.2=update a1.3=delete b1.1=insert b2.1=insert b2.2=delete")
}
