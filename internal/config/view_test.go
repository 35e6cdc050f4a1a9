package config

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// withViews puts lines below the key views, where the first is line 13.
func withViews(lines ...string) string {
	return minimal + "      views:\n        " + strings.Join(lines, "\n        ") + "\n"
}

func TestViewsAreRead(t *testing.T) {
	got := mustParse(t, withViews("a:", "  sql: |", "    select $1,", "      '$${x}'", "  key: id",
		"reports.b: {sql: select 2, key: [x, y], indexes: [[y, x], z], refresh: FULL, every: 1m}")).Sinks[0].Postgres.Views
	want := []View{
		{Name: "a", SQL: "select $1,\n  '${x}'", Key: []string{"id"}},
		{Schema: "reports", Name: "b", SQL: "select 2", Key: []string{"x", "y"}, Indexes: []mapping.Index{{"y", "x"}, {"z"}}, Full: true, Every: time.Minute},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestMistakesInViewsAreReportedAtTheirLines(t *testing.T) {
	for _, tt := range []struct{ text, line, subject string }{
		{withViews("v: {key: id}"), "13", "views.v.sql: is missing"},
		{withViews("v:", `  sql: " "`), "14", "views.v.sql: is empty"},
		{withViews("v: select 1"), "13", "a mapping with sql"},
		{withViews("public.orders: {sql: select 1}"), "13", "same table as line 11"},
		{withViews("tidemark.v: {sql: select 1}"), "13", "reserved"},
		{withViews("v:", "  sql: select 1", "  every: 5s"), "15", "refresh: full"},
		{withViews("v:", "  sql: select 1", "  refresh: full", "  every: 5"), "16", "needs a unit"},
		{withViews("v:", "  sql: select 1", "  refresh: often", "  every: 5s"), "15", "incremental or full"},
		{withViews("v:", "  sql: select 1", "  key: []"), "15", "views.v.key: is empty"},
		{withViews("v:", "  sql: select 1", "  key:", "  - a", "  - a"), "17", "twice"},
	} {
		_, err := parse(tt.text)
		reason, hasLine := strings.CutPrefix(fmt.Sprint(err), "t.yaml:"+tt.line+": ")
		if !hasLine || !strings.Contains(reason, tt.subject) || strings.Contains(reason, "\n") {
			t.Errorf("%s\n got %v\nwant line %s", tt.text, err, tt.line)
		}
	}
}
