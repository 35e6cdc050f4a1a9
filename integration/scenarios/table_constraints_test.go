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

func TestTablesKeepDependentRowsAndUsersColumns(t *testing.T) {
	base, rs := newEnv(t)
	scenarios := map[string]func(*env){
		"a trigger added while running sees the source's order": addedTriggerSeesSourceOrder,
		"a swap of unique values keeps the notes":               swapInTheStreamKeepsNotes,
		"a swap before a repair keeps the notes":                swapInAGapKeepsNotes("verify", "--repair"),
		"a swap before a rebuild keeps the notes":               swapInAGapKeepsNotes("rebuild"),
		"a swap before a copy keeps the notes":                  swapBeforeACopyKeepsNotes,
		"an update keeps the notes of child rows":               childNotesOutliveAnUpdate,
	}
	for _, documents := range []string{"lookup", "images"} {
		for _, action := range []string{"cascade", "no action"} {
			scenarios[fmt.Sprintf("a moved row keeps its subtree, 5 MB, %s, %s", action, documents)] = movedRowKeepsItsSubtree(documents, action, 5<<20, false)
			scenarios[fmt.Sprintf("a moved row keeps its subtree, key added, %s, %s", action, documents)] = movedRowKeepsItsSubtree(documents, action, 300<<10, true)
		}
	}
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			e := envOn(t, rs, base.pg)
			e.config.Name, e.config.Start, e.config.Lease = e.db.Name(), "", "10s"
			e.resetPostgres()
			scenario(e)
		})
	}
}

func addedTriggerSeesSourceOrder(e *env) {
	e.insertInto("orders", bson.M{"_id": 1})
	p := e.start()
	e.awaitTrue(`select count(*) = 1 from orders`)
	e.sql(`create table last_status (number text primary key, status text);
create function keep_status() returns trigger language plpgsql as $$ begin
    insert into last_status values (new.doc->>'order', new.doc->>'status') on conflict (number) do update set status = excluded.status;
    return null;
end $$;
create trigger keep_status after insert on orders for each row execute function keep_status()`)
	e.insertInto("orders", bson.M{"_id": 9, "order": "A", "status": "placed"}, bson.M{"_id": 10, "order": "A", "status": "shipped"})
	e.awaitTrue(`select count(*) = 3 from orders`)
	e.wantRows(`table last_status`, "(A,shipped)")
	e.stop(p)
}

func movedRowKeepsItsSubtree(documents, action string, padding int, addKeyLater bool) func(*env) {
	return func(e *env) {
		images := options.CreateCollection().SetChangeStreamPreAndPostImages(bson.M{"enabled": documents == "images"})
		e.must(e.db.CreateCollection(e.t.Context(), "orders", images))
		e.config.Documents, e.config.Mappings = documents, map[string]string{"orders": "id: string, columns: {parent: text, pad: text}"}
		addKey := `alter table orders add foreign key (parent) references orders on delete ` + action
		e.sql(`create table orders (id text primary key, parent text, pad text)`)
		if !addKeyLater {
			e.sql(addKey)
		}
		e.insertInto("orders", bson.M{"_id": "a"}, bson.M{"_id": "b"}, bson.M{"_id": "z", "parent": "a"}, bson.M{"_id": "y", "parent": "z"})
		p := e.start()
		e.awaitTrue(`select count(*) = 4 from orders`)
		if addKeyLater {
			e.sql(addKey)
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
		e.transact(func(ctx context.Context) error {
			_, err := e.orders.BulkWrite(ctx, writes)
			return err
		})
		e.tidemark(0, "wait")
		e.wantRows(`select id, parent, pad from orders where id not like 'm%'`, "(b,,) (y,z,) (z,b,again)")
		e.stop(p)
	}
}

// createEmailsWithNotes makes a table with a unique key and a column of the user's own.
func createEmailsWithNotes(e *env) {
	e.mapOrdersAs("id: bigint, columns: {email: text}")
	e.sql(`create table orders (id bigint primary key, email text unique, note text);
insert into orders values (1, 'a', 'first'), (2, 'b', 'second')`)
	e.insertInto("orders", bson.M{"_id": 1, "email": "a"}, bson.M{"_id": 2, "email": "b"})
}

func swapEmails(e *env) {
	e.transact(func(ctx context.Context) error {
		_, err := e.orders.BulkWrite(ctx, []mongo.WriteModel{fieldUpdate(1, "email", "spare"), fieldUpdate(2, "email", "a"), fieldUpdate(1, "email", "b")})
		return err
	})
}

func fieldUpdate[ID int | string](id ID, field, value string) mongo.WriteModel {
	return mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": id}).SetUpdate(bson.M{"$set": bson.M{field: value}})
}

const swappedWithNotes = "(1,b,first) (2,a,second)"

func swapInTheStreamKeepsNotes(e *env) {
	createEmailsWithNotes(e)
	e.sql(`create table pins (id bigint references orders on delete cascade); insert into pins values (1), (2)`)
	e.runOnce()
	swapEmails(e)
	e.runOnce()
	e.wantRows(`select * from orders join pins using (id)`, swappedWithNotes)
}

func swapInAGapKeepsNotes(command ...string) func(*env) {
	return func(e *env) {
		createEmailsWithNotes(e)
		e.runOnce()
		swapEmails(e)
		e.tidemark(0, "checkpoint", "set", "--time", e.awaitNextServerSecond().Format(time.RFC3339), "--yes")
		e.tidemark(0, command...)
		e.wantRows(`table orders`, swappedWithNotes)
	}
}

func swapBeforeACopyKeepsNotes(e *env) {
	createEmailsWithNotes(e)
	swapEmails(e)
	e.runOnce()
	e.wantRows(`table orders`, swappedWithNotes)
}

func childNotesOutliveAnUpdate(e *env) {
	e.mapOrdersAs("id: bigint, columns: {status: text}, children: {items: {columns: {sku: text}}}")
	e.insertInto("orders", bson.M{"_id": 1, "items": bson.A{bson.M{"sku": "a"}, bson.M{"sku": "b"}}})
	p := e.start()
	e.awaitTrue(`select count(*) = 2 from items`)
	e.sql(`alter table items add note text; update items set note = 'on ' || sku`)
	e.update(e.orders, 1, bson.M{"$set": bson.M{"status": "paid"}, "$push": bson.M{"items": bson.M{"sku": "c"}}})
	e.awaitTrue(`select status = 'paid' from orders where status is not null`)
	e.wantRows(`select sku, note from items`, `(a,"on a") (b,"on b") (c,)`)
	e.stop(p)
}
