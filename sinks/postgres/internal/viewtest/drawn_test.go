package viewtest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	defaultDraws = 10
	viewsPerDraw = 5
	spansPerDraw = 16
)

func setting(t *testing.T, name string, fallback uint64) uint64 {
	if os.Getenv(name) == "" {
		return fallback
	}
	n, err := strconv.ParseUint(os.Getenv(name), 10, 64)
	if err != nil {
		t.Fatalf("%s must be a whole number: %v", name, err)
	}
	return n
}

// Each seed draws a few views and a history of changes. A view that is refused is tested as a full one, and counted.
func TestDrawnViewsEqualTheirQueries(t *testing.T) {
	t.Parallel()
	first, draws := uint64(1), uint64(defaultDraws)
	if seed := setting(t, "TIDEMARK_VIEW_SEED", 0); seed != 0 {
		first, draws = seed, 1
	}
	draws = setting(t, "TIDEMARK_VIEW_DRAWS", draws)
	pg := integration.StartPostgres(t)
	counts := tally{constructs: map[string]int{}}
	for seed := first; seed < first+draws; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			all, constructs := drawViews(random)
			h := newHarness(t, pg, shopMirrors(), all...)
			h.runHistory(&shop{random, source{}}, spansPerDraw)
			for i, v := range all {
				counts.add(t, v, constructs[i])
			}
		})
	}
	t.Logf("of %d views, %d were refused, and %d were incremental and changed their answer", counts.views, counts.refused, counts.tested)
	if first == 1 && draws >= defaultDraws {
		counts.check(t)
	}
}

// drawViews returns views of rising size, and the constructs of each. The later ones may read the earlier ones.
func drawViews(random *rand.Rand) (all []*view, constructs []map[string]bool) {
	var readable []relation
	for i := range viewsPerDraw {
		d := queryDrawer{random: random, views: readable, tablesLeft: 2 + random.IntN(i+1), constructs: map[string]bool{}}
		q := d.query(d.kinds(), nil)
		v := &view{name: fmt.Sprint("view", i+1), sql: q.sql, full: i == viewsPerDraw-1 && d.oneIn(6)}
		for n, column := range q.columns {
			if column.anyScale {
				v.anyScale = append(v.anyScale, column.sql)
			}
			q.columns[n].anyScale = false // Another view reads what is stored.
		}
		if q.tables <= 3 {
			readable = append(readable, relation{v.name, q.columns, q.tables})
		}
		all, constructs = append(all, v), append(constructs, d.constructs)
	}
	return all, constructs
}

// runHistory fills the views before or after the tables, and then writes to the tables in each way that the pipeline has.
func (h *harness) runHistory(s *shop, spans int) {
	h.startWithFallback()
	if s.random.IntN(4) == 0 {
		h.fillViews()
		h.span(s.fill()...)
	} else {
		h.span(s.fill()...)
		h.fillViews()
	}
	for range spans {
		switch s.random.IntN(24) {
		case 0, 1:
			h.spanInParts(1+s.random.IntN(3), s.changes()...)
		case 2:
			changes := s.changes()
			h.abandonSpan(changes...)
			h.span(changes...)
		case 3:
			s.changes() // The sink misses these.
			target := oneOf(s.random, "customers", "orders", "visits")
			h.repair(target, s.documentsOf(target))
		case 4:
			h.dropTenant(s.source, oneOf(s.random, "a", "b"))
		case 5:
			h.pool.Reset() // A new connection lacks the views' temporary tables.
			h.start()
		case 6:
			v := oneOf(s.random, h.views...)
			h.write("a rebuild of "+v.name, fill(v, true))
		default:
			h.span(s.changes()...)
		}
	}
	for _, v := range h.views {
		h.wantVerified(v)
	}
}

// wantVerified checks that a verify finds nothing in a view that is right.
func (h *harness) wantVerified(v *view) {
	h.Helper()
	walk := pipeline.Walk{ID: "verify", Target: v.name, Mode: pipeline.WalkVerify}
	h.must(h.attemptOnce(func(ctx context.Context, a attempt) error { return a.CompareView(ctx, walk) }))
	found, ended, err := h.sink.Findings(h.Context(), stream, walk)
	h.must(err)
	if !ended || found.Missing.Count+found.Extra.Count+found.Different.Count > 0 {
		h.Fatalf("a verify of %s, which is right, has found %+v. Its query is\n\t%s", v.name, found, v.sql)
	}
}

// tally keeps the test from passing because the sink refuses queries, or because their answers never change.
type tally struct {
	views, refused int
	// tested counts the incremental views whose answer has changed, and constructs counts those with each construct.
	tested     int
	constructs map[string]int
}

func (c *tally) add(t *testing.T, v *view, constructs map[string]bool) {
	c.views++
	if v.refusal != nil {
		c.refused++
		t.Logf("refused: %v", v.refusal)
	}
	if v.full || v.changes == 0 {
		return
	}
	c.tested++
	for construct := range constructs {
		c.constructs[construct]++
	}
}

func (c *tally) check(t *testing.T) {
	if c.refused > c.views/20 {
		t.Errorf("%d of %d views were refused, which is more than one in twenty", c.refused, c.views)
	}
	if c.tested < c.views*2/3 {
		t.Errorf("only %d of %d views were incremental and changed their answer", c.tested, c.views)
	}
	for _, construct := range allConstructs {
		if c.constructs[construct] == 0 {
			t.Errorf("no incremental view with %q has changed its answer", construct)
		}
	}
}
