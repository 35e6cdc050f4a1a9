package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// withImages is under for a source that has documents: images. It keeps the numbers of the lines.
func withImages(lines ...string) string {
	return strings.Replace(under(lines...), "    database: shop\n", "    <<: {database: shop, documents: images}\n", 1)
}

func TestSoftDeletesHistoryAndMetaAreRead(t *testing.T) {
	spec := mustParse(t, withImages("deletes: soft", "history: audit.orders", "columns: {changed_at: {meta: time}, op: {meta: OP, type: text}}",
		"indexes: [deleted_at]")).Sinks[0].Postgres.Tables[0].Mapping
	if spec.Deletes != mapping.DeletesSoft || spec.History != (mapping.History{Schema: "audit", Table: "orders"}) ||
		spec.Columns[0].Meta != mapping.MetaTime || spec.Columns[1].Meta != mapping.MetaOp {
		t.Errorf("got %+v", spec)
	}
}

func TestMistakesInSoftDeletesHistoryAndMetaAreReportedAtTheirLines(t *testing.T) {
	for _, tt := range []struct{ text, place, subject string }{
		{under("id: any", "history: past"), "13" + orders + "history: ", "documents: images"},
		{withImages("history: orders"), "12" + orders + "history: ", "same table as line 11"},
		{withImages("history: tidemark.past"), "12" + orders + "history: ", "reserved"},
		{withImages("history: past", "columns:", "  version: integer"), "14" + orders + "columns.version: ", "path: version"},
		{withImages("history: past", "columns:", "  op: text"), "14" + orders + "columns.op: ", "path: op"},
		{withImages("history: past", "columns:", "  changed_at: {meta: op}"), "14" + orders + "columns.changed_at: ", "history"},
		{under("deletes: soft", "columns:", "  deleted_at: timestamptz"), "14" + orders + "columns.deleted_at: ", "path: deleted_at"},
		{under("deletes: never"), "12" + orders + "deletes: ", "hard or soft"},
		{under("columns:", "  a: {meta: user}"), "13" + orders + "columns.a.meta: ", "time, op, database or collection"},
		{under("columns:", "  a: {meta: time, type: text}"), "13" + orders + "columns.a.type: ", "timestamptz"},
		{under("columns:", "  a: {meta: op, path: b}"), "13" + orders + "columns.a.meta: ", "no path"},
	} {
		_, err := parse(tt.text)
		reason, hasLine := strings.CutPrefix(fmt.Sprint(err), "t.yaml:"+tt.place)
		if !hasLine || !strings.Contains(reason, tt.subject) || strings.Contains(reason, "\n") {
			t.Errorf("%s\n got %v\nwant t.yaml:%s", tt.text, err, tt.place)
		}
	}
}
