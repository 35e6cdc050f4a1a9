package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var (
	total     = pipeline.View{Name: "total", Mapping: "sum"}
	ratio     = pipeline.View{Name: "total", Mapping: "divide"}
	overTotal = pipeline.View{Name: "a summary", Mapping: "over total"} // its name sorts first, and it must be filled last
	hourly    = pipeline.View{Name: "total", Mapping: "divide", Full: true, Every: time.Hour}
	once      = running(pipeline.Once())
)

func simulateViews(t *testing.T, test func(*viewStore)) {
	t.Helper()
	simulateWithDocuments(t, func(s *harness) { test(newViewStore(s)) })
}

func (v *viewStore) wantTries(want ...string) {
	v.t.Helper()
	equal(v.t, "the tries to compute a view", v.tries(), want)
}

func (v *viewStore) untilTotal(rows string) {
	v.t.Helper()
	v.until("total has "+rows, func() bool { return v.view("total").rows == rows })
}

func (v *viewStore) wantFault(err error, cause recovery.Cause, halted bool, texts ...string) {
	v.t.Helper()
	if fault, ok := errors.AsType[*recovery.Fault](err); !ok || fault.Cause != cause || errors.Is(err, pipeline.ErrHalted) != halted {
		v.t.Fatalf("got %v, want %s with halted = %t", err, cause, halted)
	}
	v.wantText(err.Error(), texts...)
}

func (v *viewStore) wantPlanFormat(format int) {
	v.t.Helper()
	v.wantText(string(v.Ledger()[0].Plan), fmt.Sprintf(`"format":%d`, format))
}

func TestViewsAreFilledAfterWhatTheyReadAndALongFillKeepsTheLease(t *testing.T) {
	simulateViews(t, func(v *viewStore) {
		v.slowChunks()
		v.takes = 50 * time.Second
		acquires := v.count(sim.Acquire)
		p := v.begin("one", running(pipeline.WithLanes(4)), overTotal, total)
		v.until("the fill begins", func() bool { return len(v.tries()) > 0 })
		v.during(90*time.Second, "it is copying", func() bool { return v.Status().State == pipeline.StateCopying })
		v.untilFilled(p)
		v.wantTries("fill total: A B C D", "fill a summary: A B C D")
		if lanes := v.Status().Lanes; lanes != 1 || acquires.Load() != 1 {
			t.Errorf("it has %d lanes, and has taken the lease %d times", lanes, acquires.Load())
		}
		v.stop(p)
	})
}

func TestOnlyAPlanWithViewsHasTheirFormat(t *testing.T) {
	simulateViews(t, func(v *viewStore) {
		v.must(v.do(once))
		v.wantPlanFormat(2)
		v.must(v.do(once, total))
		v.wantPlanFormat(5)
		v.wantFault(v.do(rebuilding("mirror")), recovery.Misconfigured, false, "the stream fills total")
		v.must(v.do(once))
		v.wantPlanFormat(2)
		if v.view("total").Name != "" {
			t.Error("the removed view is still kept")
		}
		v.must(v.do(once, total))
		v.wantTries("fill total: A B C D", "fill total: A B C D")
		v.wantCopied(4)
	})
}

func TestAChangedViewIsReplacedLikeAChangedTable(t *testing.T) {
	simulateViews(t, func(v *viewStore) {
		old := v.begin("old", running(), total)
		v.untilFilled(old)
		refused := pipeline.View{Name: "total", Mapping: "refused"}
		v.wantFault(v.do(running(), refused), recovery.Misconfigured, false, "it has a limit")
		v.wantFault(v.do(rebuilding("total"), refused), recovery.Misconfigured, false, "it has a limit")

		v.locked(func() { v.obstacle = "a reader holds a lock" })
		rebuild := v.begin("rebuilder", rebuilding("total"), ratio)
		v.until("the swap waits", func() bool { return strings.Contains(v.Status().Warning, "a reader holds a lock") })
		v.update("A2")
		v.wantHolds("mirror", "A2 B C D")
		v.locked(func() { v.obstacle = "" })
		v.must(v.result(rebuild))
		v.wantFault(v.result(old), recovery.MappingChanged, true, "outdated")

		newer := pipeline.View{Name: "total", Mapping: "newer"}
		v.wantFault(v.do(once, newer), recovery.MappingChanged, true, "pipeline.Rebuild")
		v.must(v.do(running(pipeline.Once(), rebuildPolicy), newer))
		v.wantTries("fill total: A B C D", "fill total: A2 B C D", "fill total: A2 B C D")
		v.wantCopied(4)
	})
}

func TestAViewThatTheSinkNoLongerKeepsIsFilledAgain(t *testing.T) {
	simulateViews(t, func(v *viewStore) {
		p := v.begin("one", running(), total)
		v.untilFilled(p)
		v.locked(func() { clear(v.kept) })
		v.must(v.do(awaiting(), total))
		v.wantTries("fill total: A B C D", "fill total: A B C D")
		v.stop(p)
	})
}

func TestAFullViewIsRefreshedOnlyAfterAChangeAndAtMostOnceInEvery(t *testing.T) {
	simulateViews(t, func(v *viewStore) {
		view := pipeline.View{Name: "total", Full: true, Mapping: "sum", Every: 30 * time.Second}
		p := v.begin("one", running(pipeline.WithLanes(2)), view)
		v.untilFilled(p)
		v.during(time.Minute, "nothing is refreshed", func() bool { return len(v.tries()) == 1 })
		v.update("A2")
		v.untilTotal("A2 B C D")
		v.update("B2")
		v.update("C2")
		v.during(25*time.Second, "the refresh waits", func() bool { return len(v.tries()) == 2 })
		v.untilTotal("A2 B2 C2 D") // although the stream has been idle since
		v.wantTries("fill total: A B C D", "refresh total: A2 B C D", "refresh total: A2 B2 C2 D")
		if lanes := v.Status().Lanes; lanes != 2 {
			t.Errorf("it has %d lanes", lanes)
		}
		v.stop(p)
	})
}

func TestAFullViewIsUpToDateAfterAWaitOrAOnceRun(t *testing.T) {
	simulateViews(t, func(v *viewStore) {
		wantRows := func(rows string) {
			t.Helper()
			equal(t, "the view", []string{v.view("total").rows}, []string{rows})
		}
		p := v.begin("one", running(), hourly)
		v.untilFilled(p)
		v.update("A2")
		v.must(v.do(awaiting(pipeline.AwaitTargets("mirror")), hourly))
		wantRows("A B C D")
		v.must(v.do(awaiting(), hourly))
		wantRows("A2 B C D")

		v.update("B2")
		v.must(v.do(awaiting(pipeline.AwaitTargets("mirror")), hourly))
		v.stop(p)
		v.must(v.do(awaiting(), hourly)) // with no holder
		wantRows("A2 B2 C D")

		v.update("C2")
		v.must(v.do(once, hourly))
		wantRows("A2 B2 C2 D")
	})
}

func TestAFillThatFailsHaltsUntilTheDocumentOrTheQueryIsCorrected(t *testing.T) {
	for name, corrected := range map[string]pipeline.View{"document": ratio, "query": total} {
		t.Run(name, func(t *testing.T) {
			simulateViews(t, func(v *viewStore) {
				v.update("A0")
				v.wantText(v.wantHalt(v.begin("one", running(), ratio, overTotal), recovery.BadEvent), "the view total", "division by zero")
				v.wantTries("fill total: A0 B C D", "fill total: A0 B C D")
				if corrected == ratio {
					v.always(sim.Next, sim.Behavior{Take: 1}) // so that the correction is not in the first span
					v.update("B2")
					v.update("A2")
				}
				v.must(v.do(once, corrected, overTotal))
				if rows := v.mirrorRows(); v.view("total").rows != rows || v.view("a summary").rows != rows {
					t.Errorf("the views were computed as %q", v.tries())
				}
			})
		})
	}
}

func TestWhereEventsAreParkedAFillThatFailsIsTriedOnlyAfterAChange(t *testing.T) {
	simulateViews(t, func(v *viewStore) {
		v.update("A0")
		v.wantFault(v.do(running(pipeline.Once(), parkPolicy), ratio, overTotal), recovery.BadEvent, false, "division by zero")
		p := v.begin("one", running(parkPolicy), ratio, overTotal)
		v.until("it has failed again", func() bool { return len(v.tries()) == 4 })
		v.untilFilled(p)
		v.wantText(v.Status().Warning, "The view total is missing", "The view a summary is missing")
		v.during(5*time.Minute, "it is not tried again", func() bool { return len(v.tries()) == 4 })
		v.wantFault(v.do(awaiting(), ratio, overTotal), recovery.BadEvent, false, "division by zero")
		v.must(v.do(awaiting(pipeline.AwaitTargets("mirror")), ratio, overTotal))
		v.wantFault(v.do(rebuilding("total"), ratio, overTotal), recovery.BadEvent, false, "division by zero")

		var found pipeline.Verification
		verify := func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) (err error) {
			found, err = pipeline.Verify(ctx, sim.Stream, source, sink, sim.Quiet)
			return err
		}
		v.wantFault(v.do(verify, ratio, overTotal), recovery.BadEvent, false, "the view total")
		if len(found.Findings) != 1 {
			t.Errorf("the findings are %+v, want those of the mirror", found)
		}

		v.update("A2")
		v.must(v.do(awaiting(), ratio, overTotal))
		v.must(v.do(verify, ratio, overTotal))
		if len(found.Findings) != 3 || v.Status().Warning != "" || v.view("a summary").rows != "A2 B C D" {
			t.Errorf("the findings are %+v, the warning %q, and the tries %q", found, v.Status().Warning, v.tries())
		}
		v.stop(p)
	})
}

func TestARefreshThatFailsHaltsUntilTheDocumentIsCorrected(t *testing.T) {
	simulateViews(t, func(v *viewStore) {
		view := pipeline.View{Name: "total", Full: true, Mapping: "divide", Every: time.Second}
		p := v.begin("one", running(), view)
		v.untilFilled(p)
		v.update("A0")
		v.wantText(v.wantHalt(p, recovery.BadEvent), "the view total", "division by zero")
		v.wantHalt(v.begin("two", once, view), recovery.BadEvent)

		v.always(sim.Next, sim.Behavior{Take: 1, Delay: 3 * time.Second}) // the first refresh comes before the correction
		v.update("B2")
		v.update("A2")
		p = v.begin("three", running(), view)
		v.untilTotal("A2 B2 C D")
		v.stop(p)
	})
}

func TestWhereEventsAreParkedARefreshThatFailsBecomesAFill(t *testing.T) {
	simulateViews(t, func(v *viewStore) {
		view := pipeline.View{Name: "total", Full: true, Mapping: "divide", Every: time.Second}
		p := v.begin("one", running(parkPolicy), view)
		v.untilFilled(p)
		v.update("A0")
		v.until("the fill has failed", func() bool { return strings.Count(fmt.Sprint(v.tries()), "fill total: A0") == 2 })
		time.Sleep(time.Minute)
		tries := len(v.tries())
		v.during(5*time.Minute, "it runs, and tries no more", func() bool { return len(v.tries()) == tries && v.Status().State == pipeline.StateRunning })
		v.update("A2")
		v.untilTotal("A2 B C D")
		v.until("the warning has gone", func() bool { return v.Status().Warning == "" })
		v.stop(p)
	})
}

func TestAViewIsNotBlamedForTheMiddleOfATransaction(t *testing.T) {
	simulateViews(t, func(v *viewStore) {
		v.must(v.do(once, total))
		v.failsHalfway = true
		v.transact("EFG", "G")
		v.wantFault(v.do(once, total), recovery.BadEvent, true, "_id G")
	})
}

func TestARebuildOfATableWaitsForTheFillsOfItsViews(t *testing.T) {
	simulateViews(t, func(v *viewStore) {
		v.must(v.do(once, total))
		v.locked(func() {
			delete(v.kept, "total")
			v.obstacle = "a reader is in the way"
		})
		p := v.begin("command", rebuilding("mirror"), total)
		time.Sleep(time.Minute)
		v.locked(func() { v.obstacle = "" })
		v.must(v.result(p))
		equal(v.t, "the view's rows", []string{v.view("total").rows}, []string{"A B C D"})
	})
}
