package pipeline_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestCopyGivesEachDocumentOnceUnderWrites(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.slowChunks()
		p := s.Process("a", sums).Run(pipeline.WithLanes(3))
		s.untilCopied(1)
		if status := s.Status(); status.State != pipeline.StateCopying || status.Lanes != 1 ||
			status.Walks[0] != (pipeline.Progress{Target: "sums", Mode: pipeline.WalkCopy, Done: 1, Total: 4}) {
			s.t.Errorf("status = %+v", status)
		}
		s.update("A2")
		s.update("D2")
		s.Transact(sim.Change{Key: "C", Delete: true}, sim.Change{Name: "0", Key: "0"}, sim.Change{Name: "E", Key: "E"})
		s.untilFilled(p)
		s.wantHolds("sums", "0 A2 B D2 E")
		s.until("it has its lanes", func() bool { return s.Status().Lanes == 3 })
	})
}

func TestCrashAfterAnyStepCopiesNothingTwice(t *testing.T) {
	const steps = 5 // the beginning, two chunks and an empty one, and the walk's end
	for step := 1; step <= steps; step++ {
		t.Run(strconv.Itoa(step), func(t *testing.T) {
			simulateWithDocuments(t, func(s *harness) {
				s.always(sim.Chunk, sim.Behavior{Take: 2})
				a := s.Process("a", sums)
				s.on(sim.Commit, func(c sim.Call) (fate sim.Behavior) {
					if c.Process == a && c.N == step {
						fate.Then = a.Kill
					}
					return fate
				})
				_ = s.result(a.Run())
				s.update("B2")
				s.runUntilFilled(s.Process("b", sums))
				s.wantHolds("sums", "A B2 C D")
				s.wantCopied(4)
			})
		})
	}
}

// The second session thinks that B is beyond the cursor, but the late commit has moved the cursor past it.
func TestChunkThatLandsAfterItWasGivenUp(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.always(sim.Chunk, sim.Behavior{Take: 2, Delay: time.Second})
		var once atomic.Bool
		s.on(sim.Commit, func(c sim.Call) sim.Behavior {
			if !c.Copy || once.Swap(true) {
				return sim.Behavior{}
			}
			return sim.Behavior{Err: errBoom, TakesEffect: true, Late: 3 * time.Second, Then: func() { s.update("B2") }}
		})
		s.runUntilFilled(s.Process("a", sums))
		s.wantHolds("sums", "A B2 C D")
		s.wantCopied(4)
	})
}

// Another attempt moves the lane, under the same plan, just before one of the copy's claims.
func TestStepHoldsOnlyAtItsOwnPosition(t *testing.T) {
	for claim := 1; claim <= 4; claim++ {
		t.Run(strconv.Itoa(claim), func(t *testing.T) {
			simulateWithDocuments(t, func(s *harness) {
				s.on(sim.Begin, func(c sim.Call) sim.Behavior {
					if c.N == claim {
						s.Tick()
						s.hold(0).Commit()
					}
					return sim.Behavior{}
				})
				s.must(s.result(s.Process("a", sums).Run(pipeline.Once())))
				if walks := s.Status().Walks; len(walks) > 0 {
					s.t.Fatalf("Once returned before the copy had ended: %+v", walks)
				}
				s.wantHolds("sums", "A B C D")
			})
		})
	}
}

func TestStreamThatIsBehindGetsItsLanesBack(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.slowChunks()
		p := s.Process("a", sums).Run(pipeline.WithLanes(2))
		s.untilCopied(1)
		restore := s.on(sim.Next, func(c sim.Call) sim.Behavior {
			s.update("A" + strconv.Itoa(c.N))
			s.update("D" + strconv.Itoa(c.N))
			return sim.Behavior{Age: time.Minute, Delay: 200 * time.Millisecond}
		})
		s.until("it has two lanes", func() bool { return s.Status().Lanes == 2 })
		before := s.Status()
		s.during(5*time.Second, "the copy waits", func() bool { return s.Status().Copied == before.Copied })
		if s.Status().Applied == before.Applied {
			s.t.Error("no change was applied meanwhile")
		}
		restore()
		s.untilFilled(p)
		equal(s.t, "the differences", s.Differences("sums"), nil)
	})
}

func TestCopyWithoutASnapshotCatchesUpFirst(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.next(sim.Open, sim.Behavior{Then: s.Expire})
		s.must(s.result(s.Process("a", sums).Run(pipeline.Once())))
		s.wantHolds("sums", "A B C D")
	})
}

func TestOnceWaitsForTheCopy(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.slowChunks()
		s.must(s.result(s.Process("a", sums, mirror).Run(pipeline.Once(), pipeline.WithLanes(2))))
		s.wantCopied(8)
		equal(s.t, "the walks", s.Status().Walks, nil)
	})
}

func TestCopyRate(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		const documents, rate = 200, 20
		for i := range documents - 4 {
			s.Write(strconv.Itoa(i))
		}
		began := time.Now()
		s.Process("a", sums).Run(pipeline.WithCopyRate(rate))
		s.during(documents/rate*time.Second+time.Second, "it keeps to the rate", func() bool {
			return float64(s.Status().Copied) <= rate*(time.Since(began).Seconds()+0.5)
		})
		s.wantCopied(documents)
	})
}

func TestBadDocumentHaltsTheCopyUntilItIsSkipped(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.Transact(sim.Change{Name: "C2", Key: "C", Bad: true})
		s.wantText(s.wantHalt(s.Process("a", mirror).Run(), recovery.BadEvent), "_id C in shop.orders", "pipeline.Skip")
		s.update("A2") // so that the document has another position the next time
		operator := s.Process("operator", mirror)
		s.must(pipeline.Skip(s.t.Context(), sim.Stream, operator.Source(), operator.Sink(), confirmAll, sim.Quiet))
		s.runUntilFilled(s.Process("b", mirror))
		s.wantHolds("mirror", "A2 B D")
		s.wantText(s.Status().Gaps[0].Effect, "document C of orders")
		s.update("C3")
		s.wantHolds("mirror", "A2 B C3 D")
	})
}

func TestCopyThatAlwaysFailsNeverShowsAsHealthy(t *testing.T) {
	for _, op := range []sim.Op{sim.Project, sim.Commit, sim.Chunk, sim.Beyond} {
		t.Run(string(op), func(t *testing.T) {
			simulateWithDocuments(t, func(s *harness) {
				var failing atomic.Bool
				s.on(op, func(c sim.Call) sim.Behavior {
					if failing.Load() && (c.Copy || op == sim.Chunk || op == sim.Beyond) {
						return sim.Behavior{Delay: time.Second, Err: errBoom}
					}
					return sim.Behavior{Take: 1, Delay: 200 * time.Millisecond}
				})
				s.slowChunks()
				p := s.Process("a", sums).Run()
				s.untilCopied(1)
				failing.Store(true)
				s.update("D2")
				s.until("it recovers", func() bool { return s.Status().State == pipeline.StateRecovering })
				s.during(time.Minute, "it shows the fault", func() bool {
					s.Tick()
					state := s.Status().State
					return state == pipeline.StateRecovering || state == pipeline.StateBlocked
				})
				if opens := len(s.Opens()); opens > 25 {
					s.t.Errorf("%d opens in a minute: it does not back off", opens)
				}
				failing.Store(false)
				s.untilFilled(p)
				s.wantHolds("sums", "A B C D2")
			})
		})
	}
}

// The copy is then done again in fewer steps than had been counted.
func TestStreamRunsAgainAfterTheSinkHasLostChunks(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		restore := s.slowChunks()
		p := s.Process("a", sums).Run()
		s.untilCopied(1)
		kept := s.Commits() - 1
		s.untilCopied(4)
		s.Rewind(s.Commits() - kept)
		restore()
		s.untilFilled(p)
		s.wantHolds("sums", "A B C D")
	})
}

func TestLedgerWithoutAPlanIsAdoptedWithoutACopy(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.stop(s.runUntilFilled(s.Process("a", sums)))
		s.ForgetPlan()
		s.update("B2")
		chunks := s.count(sim.Chunk)
		s.stop(s.runUntilFilled(s.Process("b", mapped(sums, "m1", 0))))
		s.wantHolds("sums", "A B2 C D")
		if chunks.Load() > 0 {
			s.t.Errorf("%d chunks were read", chunks.Load())
		}
		s.wantHalt(s.Process("c", mapped(sums, "m2", 0)).Run(), recovery.MappingChanged)
	})
}

// The World checks, as the copy ends, that the topic was given every document.
func TestPatternCopyFollowsCollectionsThatComeAndGo(t *testing.T) {
	for name, meanwhile := range map[string]func(*harness){
		"created before the cursor": func(s *harness) { s.Transact(sim.Change{Name: "new", Collection: "f", Key: "1"}) },
		"renamed to a passed name":  func(s *harness) { s.Rename("x", "a") },
		"renamed to one in between": func(s *harness) { s.Rename("x", "f") },
		"renamed onto the cursor":   func(s *harness) { s.Rename("x", "m") },
		"renamed from the cursor":   func(s *harness) { s.Rename("m", "a") },
		"renamed twice":             func(s *harness) { s.Rename("x", "a"); s.Rename("a", "c") },
		"renamed to a later name":   func(s *harness) { s.Rename("m", "z") },
	} {
		t.Run(name, func(t *testing.T) {
			simulateWithDocuments(t, func(s *harness) {
				for _, collection := range []string{"b", "m", "x"} {
					for key := range 5 {
						s.Transact(sim.Change{Name: fmt.Sprint(collection, key), Collection: collection, Key: strconv.Itoa(key)})
					}
				}
				s.slowChunks()
				p := s.Process("a", topic).Run()
				s.untilCopied(6)
				meanwhile(s)
				s.untilFilled(p)
				equal(s.t, "the differences", s.Differences("topic"), nil)
			})
		})
	}
}

// A sink that loses the commit of a lease gives the same epoch out again. Both holders then reach the same revision
// number with their own chunks. D is beyond the first holder's cursor and behind the second's.
func TestHoldersOfOneEpochDoNotMixTheirCopies(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.Write("E", "F")
		s.stop(s.runUntilFilled(s.Process("first", mirror)))
		kept := s.Commits()
		a, b := s.Process("a", mirror, sums), s.Process("b", mirror, sums)
		s.on(sim.Chunk, func(c sim.Call) sim.Behavior {
			switch {
			case c.Process == b && c.N == 1:
				return sim.Behavior{Take: 4}
			case c.Process == a && c.N == 1:
				return sim.Behavior{Take: 1}
			}
			return sim.Behavior{Err: pipeline.ErrNoSnapshot}
		})
		s.on(sim.Renew, func(c sim.Call) (fate sim.Behavior) {
			if c.Process == a {
				fate.Err = errBoom // so it does not learn that the lease is not its own
			}
			return fate
		})
		a.Run()
		s.untilCopied(7)
		a.Freeze(2 * time.Second)
		time.Sleep(time.Second)
		s.Rewind(s.Commits() - kept)
		b.Run()
		s.untilCopied(10)
		time.Sleep(900 * time.Millisecond)
		s.Tick()
		s.until("b has stored its place", func() bool { return s.Ledger().Mark().Through == s.Now() })
		b.Freeze(5 * time.Second)
		s.update("D2")
		s.wantHolds("sums", "A B C D2")
	})
}

func TestCopyThatGetsNoSnapshotSaysSo(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		restore := s.always(sim.Chunk, sim.Behavior{Err: pipeline.ErrNoSnapshot})
		p := s.Process("a", sums).Run()
		s.until("the status warns", func() bool { return strings.Contains(s.Status().Warning, "no snapshot") })
		restore()
		s.untilFilled(p)
		s.until("the warning has gone", func() bool { return s.Status().Warning == "" })
	})
}
