package scenarios

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// insertMessyShop writes collections as several programs would have over the years, and indexes them.
func (e *env) insertMessyShop() {
	e.t.Helper()
	ann, bob := bson.NewObjectID(), bson.NewObjectID()
	device := bson.Binary{Subtype: 3, Data: []byte("private-16-bytes")}
	e.insertInto("customers",
		bson.M{"_id": ann, "fullName": "private Ann", "Größe": 170, "born": "25/12/1980", "phone": 2125550100, "2FA": true, "deviceId": device},
		bson.M{"_id": bob, "fullName": "private Bob", "born": "01/02/1990", "lastLogin": "2018-10-01 17:17:04", "bio": string(randomBytes(4000)),
			"roles": bson.M{"private@example.com": "owner"}})
	e.insertInto("orders",
		bson.M{"_id": 1, "customerId": ann, "placedAt": 1538414224000, "total": 10, "order": 1, "tags": bson.A{"a", "b"}, "extra": bson.M{"a": 1},
			"shipTo": bson.M{"city": "Oslo", "geo": bson.M{"type": "Point", "coordinates": bson.A{10, 59.9}}},
			"items":  bson.A{bson.M{"sku": "A", "lots": bson.A{bson.M{"no": "L1"}, bson.M{"no": "L2"}}}, nil, bson.M{"sku": "B", "lots": bson.A{}}},
			"views":  bson.M{"2018-10-01": 3, "2018-10-02": 4}},
		bson.M{"_id": 2, "customerId": bob.Hex(), "placedAt": time.UnixMilli(1538414225000), "total": 19.99, "tags": "c", "extra": "private",
			"shipTo": nil, "items": bson.M{"sku": "C", "lots": bson.M{"no": "L3"}}})
	e.insertInto("userDevices", bson.M{"_id": device, "user": ann})
	e.insertInto("ignored", bson.M{"_id": 1})

	index := func(collection string, model mongo.IndexModel) {
		_, err := e.db.Collection(collection).Indexes().CreateOne(e.t.Context(), model)
		e.must(err)
	}
	partial := options.Index().SetUnique(true).SetPartialFilterExpression(bson.M{"fullName": "private Ann"})
	index("customers", mongo.IndexModel{Keys: bson.M{"fullName": 1}, Options: partial})
	index("customers", mongo.IndexModel{Keys: bson.M{"bio": 1}})
	index("customers", mongo.IndexModel{Keys: bson.D{{Key: "phone", Value: 1}, {Key: "born", Value: "text"}, {Key: "fullName", Value: "text"}}})
	index("orders", mongo.IndexModel{Keys: bson.D{{Key: "customerId", Value: 1}, {Key: "placedAt", Value: -1}}})
	index("orders", mongo.IndexModel{Keys: bson.M{"shipTo.city": "hashed"}})
	index("orders", mongo.IndexModel{Keys: bson.M{"shipTo.geo": "2dsphere"}})
	index("orders", mongo.IndexModel{Keys: bson.M{"items.sku": 1}})
	index("orders", mongo.IndexModel{Keys: bson.M{"tags": 1}})
}

// followRelationalPage runs the commands of docs/relational.md on messy collections, and queries the tables.
func (e *env) followRelationalPage() {
	e.insertMessyShop()
	// A collection has a field for each of this Postgres's keywords that need quotes.
	keywords := bson.M{}
	for _, word := range queryValue[[]string](e, `select array_agg(word) from pg_get_keywords() where catcode <> 'U'`) {
		keywords[word] = 1
	}
	e.insertInto("user", keywords)

	enter, dir := e.shellFor("docs/configuration.md")
	ours := strings.NewReplacer("--database shop", "--database "+e.db.Name(), "orders,customers", "orders,customers,userDevices,user")
	for line := range strings.Lines(e.codeBlocks("docs/relational.md", "sh")[0]) {
		e.awaitExit(enter(ours.Replace(line)), 0)
	}
	text, err := os.ReadFile(filepath.Join(dir, "tidemark.yaml"))
	e.must(err)
	if strings.Contains(string(text), "private") || strings.Contains(string(text), "ignored") {
		e.t.Fatalf("the file has a value, or a collection that was not chosen:\n%s", text)
	}
	e.wantText(string(text), "[phone, born, fullName] is left out, because it is a text index", "[shipTo.geo] is left out, because it is a 2dsphere index")
	if out := e.awaitExit(enter("bin/tidemark check"), 0); strings.Contains(out, "No sampled document") {
		e.t.Errorf("check finds fault with the file:\n%s", out)
	}

	e.wantRows(`select o.id, c.full_name, extract(epoch from placed_at)::bigint, total, order_, tags, ship_to_city, ship_to_geo_coordinates
		from orders o join customers c on c.id = o.customer_id`,
		`(1,"private Ann",1538414224,10,1,"{a,b}",Oslo,"{10,59.9}") (2,"private Bob",1538414225,19.99,,{c},,)`)
	e.wantRows(`select i.parent_id, i.sku, l.no from orders_items i
		left join orders_items_lots l on (l.parent_id, l.parent_position) = (i.parent_id, i.position)`, "(1,,) (1,A,L1) (1,A,L2) (1,B,) (2,C,L3)")
	e.wantRows(`select key, value from orders_views`, "(2018-10-01,3) (2018-10-02,4)")
	e.wantRows(`select born, last_login, phone, grosse, field_2fa, d.user_ = c.id from customers c left join user_devices d on d.id = c.device_id`,
		`(1980-12-25,,2125550100,170,t,t) (1990-02-01,"2018-10-01 17:17:04",,,,)`)
	e.wantRows(`select table_name, column_name from information_schema.columns where table_schema = 'public' and column_name <> 'position'
		and (quote_ident(table_name) <> table_name or quote_ident(column_name) <> column_name)`, "")
	wantValue(e, `select string_agg(tablename || substring(indexdef from ' USING.*'), ', ' order by tablename, substring(indexdef from ' USING.*'))
		from pg_indexes where schemaname = 'public' and indexdef not like 'CREATE UNIQUE%'`,
		"customers USING btree (full_name), orders USING btree (customer_id, placed_at), orders USING btree (ship_to_city), "+
			"orders USING gin (tags), orders_items USING btree (sku)")

	e.wantText(e.tidemark(1, "init", "--mongodb", e.config.MongoURL, "--database", e.db.Name(), "--collections", "Orders"),
		"has no collection Orders; it has customers, ignored, orders")
}
