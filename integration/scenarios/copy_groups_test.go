package scenarios

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// smallCollections is enough for the walks to take their steps together.
const smallCollections = 12

// fillSmallCollections gives the collection with the number i that many documents, and returns the names.
func (e *env) fillSmallCollections() (names []string) {
	for i := range smallCollections {
		names = append(names, fmt.Sprintf("small_%02d", i))
		e.must(e.db.CreateCollection(e.t.Context(), names[i]))
		if i > 0 {
			e.insertRange(e.db.Collection(names[i]), 0, i)
		}
	}
	return names
}

// wantFewSteps runs something, which must store the plan less often than once for each small collection.
func (e *env) wantFewSteps(run func()) {
	e.t.Helper()
	revision := func() int64 {
		record, err := e.sink().Read(e.t.Context(), defaultStream)
		e.must(err)
		return revisionOf(record)
	}
	before := revision()
	run()
	if steps := revision() - before; steps >= smallCollections {
		e.t.Errorf("%d small tables have taken %d steps", smallCollections, steps)
	}
}

func revisionOf(record pipeline.Record) int64 {
	if len(record.Ledger) == 0 {
		return 0
	}
	return record.Ledger[0].Revision
}

func TestManySmallTablesAreCopiedAndRepairedTogether(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start, e.config.Tables = "", map[string]string{}
	names := e.fillSmallCollections()
	for _, name := range names {
		e.config.Tables[name] = name
	}
	wantMirrors := func() {
		for _, name := range names {
			e.wantMirror(e.db.Collection(name), name)
		}
	}
	e.tidemark(0, "migrate")
	e.wantFewSteps(e.runOnce)
	wantMirrors()

	e.sql(`delete from small_03 where id = '1'; insert into small_07 (id, doc) values ('99', '{}')`)
	out := e.tidemark(3, "verify", "--json")
	if strings.Count(out, `"1"`) != 1 || strings.Count(out, `"99"`) != 1 {
		t.Errorf("verify should name one missing row and one extra row, and said:\n%s", out)
	}
	e.tidemark(0, "rebuild")
	wantMirrors()
}

func copiesAndRepairsManySmallTopicsTogether(e *env) {
	names := e.fillSmallCollections()
	e.config.Start = ""
	e.useKafkaSink("collections: [" + strings.Join(names, ", ") + "]")
	e.runOnce()
	e.wantOps(names[1], map[string]int{"copy": 1})
	e.wantOps(names[11], map[string]int{"copy": 11})

	e.insertRange(e.db.Collection(names[5]), 5, 6)
	e.remove(e.db.Collection(names[9]), 0)
	e.tidemark(0, "checkpoint", "set", "--time", e.awaitNextServerSecond().Format(time.RFC3339), "--yes")
	e.tidemark(3, "verify")
	e.tidemark(0, "verify", "--repair")
	e.wantOps(names[5], map[string]int{"copy": 6})
	e.wantOps(names[9], map[string]int{"copy": 9, "delete": 1})
	e.tidemark(0, "verify")
}
