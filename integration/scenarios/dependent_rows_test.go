package scenarios

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

func TestTablesWithKeysAndTriggers(t *testing.T) {
	base, rs := newWorld(t)
	scenarios := map[string]func(*world){
		"a trigger added under the stream": addedTriggerSeesSourceOrder,
		"emails swapped in the stream":     swapInTheStreamKeepsNotes,
		"emails swapped before a repair":   swapInAGapKeepsNotes("verify", "--repair"),
		"emails swapped before a rebuild":  swapInAGapKeepsNotes("rebuild"),
		"emails swapped before a copy":     swapBeforeACopyKeepsNotes,
		"a child with a note":              childNotesOutliveAnUpdate,
	}
	for _, documents := range []string{"lookup", "images"} {
		for _, action := range []string{"cascade", "no action"} {
			scenarios[fmt.Sprintf("a moved row, 5 MB, %s, %s", action, documents)] = movedRowKeepsItsSubtree(documents, action, 5<<20, false)
			scenarios[fmt.Sprintf("a moved row, key added, %s, %s", action, documents)] = movedRowKeepsItsSubtree(documents, action, 300<<10, true)
		}
	}
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			w := worldOn(t, rs, base.pg)
			w.file.Name, w.file.Start, w.file.Lease = w.db.Name(), "", "10s"
			w.sql(`drop schema if exists tidemark, public cascade; create schema public`)
			scenario(w)
		})
	}
}

func addedTriggerSeesSourceOrder(w *world) {
	w.put("orders", bson.M{"_id": 1})
	p := w.start()
	w.awaitTrue(`select count(*) = 1 from orders`)
	w.sql(`create table last_status (number text primary key, status text);
create function keep_status() returns trigger language plpgsql as $$ begin
    insert into last_status values (new.doc->>'order', new.doc->>'status') on conflict (number) do update set status = excluded.status;
    return null;
end $$;
create trigger keep_status after insert on orders for each row execute function keep_status()`)
	w.put("orders", bson.M{"_id": 9, "order": "A", "status": "placed"}, bson.M{"_id": 10, "order": "A", "status": "shipped"})
	w.awaitTrue(`select count(*) = 3 from orders`)
	w.wantRows(`table last_status`, "(A,shipped)")
	w.stop(p)
}

func movedRowKeepsItsSubtree(documents, action string, padding int, addKeyLater bool) func(*world) {
	return func(w *world) {
		images := options.CreateCollection().SetChangeStreamPreAndPostImages(bson.M{"enabled": documents == "images"})
		w.must(w.db.CreateCollection(w.t.Context(), "orders", images))
		w.file.Documents, w.file.Mappings = documents, map[string]string{"orders": "id: string, columns: {parent: text, pad: text}"}
		addKey := `alter table orders add foreign key (parent) references orders on delete ` + action
		w.sql(`create table orders (id text primary key, parent text, pad text)`)
		if !addKeyLater {
			w.sql(addKey)
		}
		w.put("orders", bson.M{"_id": "a"}, bson.M{"_id": "b"}, bson.M{"_id": "z", "parent": "a"}, bson.M{"_id": "y", "parent": "z"})
		p := w.start()
		w.awaitTrue(`select count(*) = 4 from orders`)
		if addKeyLater {
			w.sql(addKey)
		}
		const others = 10
		writes := []mongo.WriteModel{
			fieldUpdate("z", "parent", "b"),
			mongo.NewDeleteOneModel().SetFilter(bson.M{"_id": "a"}),
		}
		for i := range others {
			writes = append(writes, mongo.NewInsertOneModel().SetDocument(bson.M{"_id": fmt.Sprint("m", i), "pad": strings.Repeat("x", padding/others)}))
		}
		writes = append(writes, fieldUpdate("z", "pad", "again"))
		w.transact(func(ctx context.Context) error {
			_, err := w.orders.BulkWrite(ctx, writes)
			return err
		})
		w.tidemark(0, "wait")
		w.wantRows(`select id, parent, pad from orders where id not like 'm%'`, "(b,,) (y,z,) (z,b,again)")
		w.stop(p)
	}
}

// notedEmails makes a table with a unique key and a column of the user's own.
func notedEmails(w *world) {
	w.file.Mappings = map[string]string{"orders": "id: bigint, columns: {email: text}"}
	w.sql(`create table orders (id bigint primary key, email text unique, note text);
insert into orders values (1, 'a', 'first'), (2, 'b', 'second')`)
	w.put("orders", bson.M{"_id": 1, "email": "a"}, bson.M{"_id": 2, "email": "b"})
}

func swapEmails(w *world) {
	w.transact(func(ctx context.Context) error {
		_, err := w.orders.BulkWrite(ctx, []mongo.WriteModel{fieldUpdate(1, "email", "spare"), fieldUpdate(2, "email", "a"), fieldUpdate(1, "email", "b")})
		return err
	})
}

func fieldUpdate[ID int | string](id ID, field, value string) mongo.WriteModel {
	return mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": id}).SetUpdate(bson.M{"$set": bson.M{field: value}})
}

const swappedWithNotes = "(1,b,first) (2,a,second)"

func swapInTheStreamKeepsNotes(w *world) {
	notedEmails(w)
	w.sql(`create table pins (id bigint references orders on delete cascade); insert into pins values (1), (2)`)
	w.once()
	swapEmails(w)
	w.once()
	w.wantRows(`select * from orders join pins using (id)`, swappedWithNotes)
}

func swapInAGapKeepsNotes(command ...string) func(*world) {
	return func(w *world) {
		notedEmails(w)
		w.once()
		swapEmails(w)
		w.tidemark(0, "checkpoint", "set", "--time", w.freshSecond().Format(time.RFC3339), "--yes")
		w.tidemark(0, command...)
		w.wantRows(`table orders`, swappedWithNotes)
	}
}

func swapBeforeACopyKeepsNotes(w *world) {
	notedEmails(w)
	swapEmails(w)
	w.once()
	w.wantRows(`table orders`, swappedWithNotes)
}

func childNotesOutliveAnUpdate(w *world) {
	w.file.Mappings = map[string]string{"orders": "id: bigint, columns: {status: text}, children: {items: {columns: {sku: text}}}"}
	w.put("orders", bson.M{"_id": 1, "items": bson.A{bson.M{"sku": "a"}, bson.M{"sku": "b"}}})
	p := w.start()
	w.awaitTrue(`select count(*) = 2 from items`)
	w.sql(`alter table items add note text; update items set note = 'on ' || sku`)
	w.update(w.orders, 1, bson.M{"$set": bson.M{"status": "paid"}, "$push": bson.M{"items": bson.M{"sku": "c"}}})
	w.awaitTrue(`select status = 'paid' from orders where status is not null`)
	w.wantRows(`select sku, note from items`, `(a,"on a") (b,"on b") (c,)`)
	w.stop(p)
}
