package viewtest

import (
	"math/rand/v2"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// Each table gets updates, deletes and inserts in spans of their own, and then all tables change together.
func TestTPCHQueriesStayRight(t *testing.T) {
	t.Parallel()
	var mirrors []postgres.Projector
	for _, table := range tpchTables {
		mirrors = append(mirrors, table.mirror())
	}
	h := newHarness(t, integration.StartPostgres(t), mirrors, readViews(t, "tpch.sql")...)
	if len(h.views) != 22 {
		t.Fatalf("the file has %d queries", len(h.views))
	}
	w := tpchWriter{rand.New(rand.NewPCG(1, 0)), source{}}
	h.startWithFallback()
	for _, table := range tpchTables {
		h.span(w.insertMissing(table)...)
	}
	h.fillViews()

	for _, table := range tpchTables {
		ids := w.some(table)
		h.span(w.update(table, ids)...)
		h.span(w.remove(table, ids)...)
		h.span(w.insertMissing(table)...)
	}
	for range 3 {
		var events []pipeline.Event
		for _, table := range tpchTables {
			events = slices.Concat(events, w.remove(table, w.some(table)), w.insertMissing(table), w.update(table, w.some(table)))
		}
		h.span(events...)
	}

	incremental := 0
	for _, v := range h.views {
		if !v.hadRows || v.changes < 2 {
			t.Errorf("the data does not test %s: its answer has changed %d times, and is now %s", v.name, v.changes, v.answer)
		}
		if v.full {
			t.Logf("refused: %v", v.refusal)
		} else {
			incremental++
		}
	}
	t.Logf("%d of the queries are incremental", incremental)
	if incremental < 18 {
		t.Error("at least 18 must be")
	}
}

type tpchWriter struct {
	random *rand.Rand
	source source
}

// some draws the _ids of a fifth of a table's documents, and of at least one.
func (w tpchWriter) some(table tpchTable) []int {
	ids := w.source.ids(table.name)
	w.random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	return ids[:max(1, len(ids)/5)]
}

func (w tpchWriter) insertMissing(table tpchTable) (events []pipeline.Event) {
	for id := 1; id <= table.rows; id++ {
		if w.source[table.name][id] == nil {
			events = append(events, w.source.put(table.name, id, table.document(w.random, id)))
		}
	}
	return events
}

// update gives two fields of some documents the values of the next document. So the regions and nations change too.
func (w tpchWriter) update(table tpchTable, ids []int) (events []pipeline.Event) {
	for _, id := range ids {
		fields := bson.M{}
		for range 2 {
			field := oneOf(w.random, table.fields...)
			fields[field.name] = field.draw(w.random, id+1)
		}
		events = append(events, w.source.set(table.name, id, fields))
	}
	return events
}

func (w tpchWriter) remove(table tpchTable, ids []int) (events []pipeline.Event) {
	for _, id := range ids {
		events = append(events, w.source.remove(table.name, id))
	}
	return events
}
