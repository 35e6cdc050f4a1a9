package scenarios

import (
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const tableWithAllKeys = `name: all
source:
  mongodb: {url: "${MONGODB_URL}", documents: images}
sinks:
  readmodel:
    postgres:
      url: ${POSTGRES_URL}
      tables:
        orders:
          from: /^%s_(\w+)\.orders$/
          origin: tenant
          id: uuid
          id_column: order_id
          legacy_uuid: java
          deletes: soft
          history: order_history
          indexes: [[customer, placed_at], status]
          columns:
            customer:   text
            status:     {type: text, default: new}
            placed_at:  {path: placedAt, type: timestamptz, unit: ms}
            shipped_at: {type: timestamptz, zone: Europe/Paris}
            day:        {path: createdAt, type: date, zone: UTC}
            born:       {type: date, format: "%%d/%%m/%%Y"}
            seen_at:    {type: timestamptz, round: true}
            score:      {type: integer, on_invalid: "null"}
            tags:       {type: "text[]", wrap: true}
            changed_at: {meta: time}
          children:
            order_items:
              path: items
              columns: {sku: text, qty: smallint}
              children:
                item_discounts: {path: discounts, columns: {code: text}}
            order_attributes: {path: attributes, entries: true, columns: {value: {path: ., type: text}}}
`

func TestATableWithAllItsKeysTogether(t *testing.T) {
	e, _ := newEnv(t)
	file := fmt.Sprintf(tableWithAllKeys, e.db.Name())
	id := bson.Binary{Subtype: bson.TypeBinaryUUIDOld, Data: []byte("\x07\x06\x05\x04\x03\x02\x01\x00\x0f\x0e\x0d\x0c\x0b\x0a\x09\x08")}
	insert := func(tenant string) {
		_, err := e.ordersOfTenant(tenant).InsertOne(t.Context(), bson.M{
			"_id": id, "placedAt": 86_400_000, "shipped_at": "2024-07-01 12:00:00", "createdAt": time.Unix(0, 0), "born": "02/01/1990",
			"seen_at": "2024-01-01T00:00:00.1234567Z", "score": "none", "tags": "one", "attributes": bson.M{"size": "L"},
			"items": bson.A{bson.M{"sku": "s", "qty": 2, "discounts": bson.A{bson.M{"code": "c"}}}},
		})
		e.must(err)
	}
	for _, tenant := range []string{"a", "b"} {
		insert(tenant)
		e.keepImages(e.ordersOfTenant(tenant))
	}
	e.tidemarkWithFile(file, 0, "run", "--once")

	// The tenant b is made again before the stream has seen its drop.
	_, err := e.ordersOfTenant("a").UpdateByID(t.Context(), id, bson.M{"$set": bson.M{"status": "paid"}})
	e.must(err)
	_, err = e.ordersOfTenant("a").DeleteMany(t.Context(), bson.M{})
	e.must(err)
	e.must(e.ordersOfTenant("b").Drop(t.Context()))
	insert("b")
	e.keepImages(e.ordersOfTenant("b"))
	e.tidemarkWithFile(file, 0, "run", "--once")
	e.tidemarkWithFile(file, 0, "verify")

	e.wantRows(`select tenant, status, deleted_at is null from orders`, "(a,paid,f) (b,new,t)")
	e.wantRows(`select tenant, version, op, status from order_history where changed_at > '2000-01-01'`,
		"(a,1,copy,new) (a,2,update,paid) (a,3,delete,paid) (b,1,copy,new) (b,2,delete,new) (b,3,insert,new)")
	wantValue(e, `select count(*) from order_history where order_id = '00010203-0405-0607-0809-0a0b0c0d0e0f' and placed_at = '1970-01-02 00:00Z'
and shipped_at = '2024-07-01 10:00Z' and day = '1970-01-01' and born = '1990-01-02' and seen_at is not null and score is null and tags = '{one}'`, 6)
	e.wantRows(`select tenant, code, value from item_discounts join order_attributes using (tenant)`, "(a,c,L) (b,c,L)")
}
