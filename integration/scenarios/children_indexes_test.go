package scenarios

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// manualsFile returns the configuration on a page of the manual, changed to use the test's servers.
func (e *env) manualsFile(page string) string {
	return strings.NewReplacer("${MONGODB_URL}", e.config.MongoURL, "${POSTGRES_URL}", e.config.PostgresURL, "database: shop", "database: "+e.db.Name()).
		Replace(e.codeBlocks(page, "yaml")[0])
}

func TestManualsChildrenAreFilled(t *testing.T) {
	e, _ := newEnv(t)
	const page = "docs/children.md"
	var order bson.Raw
	e.must(bson.UnmarshalExtJSON([]byte(e.codeBlocks(page, "json")[0]), false, &order))
	e.insertInto("orders", order)
	e.tidemarkWithFile(e.manualsFile(page), 0, "run", "--once")
	text, err := os.ReadFile("../../" + page)
	e.must(err)
	tables := regexp.MustCompile("(?m)^\\| `(\\w+)` \\| `(parent_id.*)` \\| `(.*)` \\|$").FindAllStringSubmatch(string(text), -1)
	if len(tables) != 3 {
		t.Fatalf("the page shows the rows of %d tables", len(tables))
	}
	for _, table := range tables {
		e.wantRows("select "+table[2]+" from "+table[1], table[3])
	}

	e.sql(e.codeBlocks(page, "sql")[0])
	e.update(e.orders, 7, bson.M{"$pop": bson.M{"items": -1}, "$unset": bson.M{"attributes.colour": 1}})
	e.tidemarkWithFile(e.manualsFile(page), 0, "run", "--once")
	e.wantRows(`select parent_position, position, code from item_discounts union all select 0, 0, key from order_attributes`, "(0,0,VIP) (0,0,size)")
}

const (
	validIndexes = `
select split_part(pg_get_indexdef(indexrelid), 'USING ', 2) from pg_index where indisvalid and indexrelid::regclass::text like '%\_tidemark\_%'`
	hasInvalidIndex = `select exists (select from pg_index where not indisvalid)`
)

func TestIndexesFollowTheFile(t *testing.T) {
	e, _ := newEnv(t)
	e.tidemarkWithFile(e.manualsFile("docs/indexes.md"), 0, "run", "--once")
	e.wantRows(validIndexes, `("btree (customer, placed_at)") ("btree (sku)") ("btree (status)") ("gin (tags)")`)
	e.resetPostgres()

	// An index that is added to the file is built beside the stream, and rebuilds nothing.
	e.config.Start = ""
	e.insertRange(e.orders, 0, 10)
	e.mapOrdersAs("columns: {n: integer, note: text}")
	e.runOnce()
	e.mapOrdersAs("columns: {n: integer, note: text}, indexes: [n]")
	release := e.holdLocks(`lock table orders in row exclusive mode`)
	p := e.start()
	e.awaitTrue(hasInvalidIndex)
	e.insertRange(e.orders, 10, 11)
	e.awaitTrue(`select count(*) = 11 from orders`)
	e.stop(p)
	release()
	e.runOnce()
	e.wantRows(validIndexes, `("btree (n)")`)
	wantValue(e, hasInvalidIndex, false)
	e.wantStatus("no second copy", func(s status) bool { return s.Copied == 10 })

	// An index that cannot be built fails a run with --once, and is only a warning otherwise.
	e.sql(`update orders set note = (select string_agg(md5(i::text), '') from generate_series(1, 200) i) where id = '1'`)
	e.mapOrdersAs("columns: {n: integer, note: text}, indexes: [note]")
	e.wantText(e.tidemark(1, "run", "--once"), "has caught up, but lacks an index", "too long")
	p = e.start()
	e.awaitStatus("a warning", func(s status) bool { return strings.Contains(s.Warning, "An index is missing") })
	e.remove(e.orders, 1)
	e.awaitTrue(`select count(*) = 2 from (` + validIndexes + `) indexes`)
	e.stop(p)
}
