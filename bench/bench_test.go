package main

import (
	"bytes"
	"context"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

func TestMain(m *testing.M) {
	runAsChild()
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("got %v, want an error with %q", err, part)
	}
}

// The other cases take minutes together, so make soak runs them.
func TestMainCasesWriteTheRightRows(t *testing.T) {
	wantRightRows(t, []benchCase{insertsCase, updatesCase, discardCase, kafkaCase, copyCase, foldCase})
}

// wantRightRows runs cases at a size that gives the baselines a whole batch and a short one, and one bad event.
// A second round gives the other order of turns, which matters where a baseline works beside tidemark.
func wantRightRows(t *testing.T, cases []benchCase) {
	t.Helper()
	var out, progress strings.Builder
	brief, rounds := slices.Clone(cases), 0
	for i, c := range brief {
		brief[i].rounds = 1
		if slices.Contains([]string{"inserts", "updates", "kafka", "copy"}, c.name) {
			brief[i].rounds = 2
		}
		rounds += brief[i].rounds
	}
	must(t, run(t.Context(), settings{cases: brief, events: batchRows + 10}, &out, &progress))
	if got := strings.Count(progress.String(), "every row is right"); got != rounds {
		t.Errorf("%d rounds were checked, want %d:\n%s", got, rounds, &progress)
	}
	for _, c := range cases {
		if !strings.Contains(out.String(), "\n"+c.name+": ") {
			t.Errorf("%s is missing from:\n%s", c.name, &out)
		}
	}
}

func TestWrongOutputGivesNoFigure(t *testing.T) {
	ctx := t.Context()
	servers, err := rig.Start(ctx, rig.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, servers.Close()) })
	r := newRound(servers, "wrong", 10, false)
	must(t, r.beginStream(ctx))
	must(t, r.insertOrders(ctx, 10, 0))

	_, err = r.drain(ctx, 11)
	wantError(t, err, "applied 10 changes of a backlog of 11")

	must(t, r.exec(ctx, "update "+mirrorTable+" set doc = doc - 'status'"))
	_, err = r.drain(ctx, 0)
	wantError(t, err, "10 damaged")

	_, err = r.copy(ctx, 10)
	wantError(t, err, "copied 0 documents of 10")
	_, err = r.verify(ctx, 10)
	wantError(t, err, `"different"`)

	must(t, r.exec(ctx, createBaseline))
	must(t, r.exec(ctx, "update "+mirrorTable+` set doc = doc || '{"status": "placed"}'`))
	_, _, err = r.besideUpserts(ctx, 0, func(upsert) error { return nil })
	wantError(t, err, "the table baseline: the rows differ from the documents: 10 missing")

	since, err := r.oplogEnd(ctx)
	must(t, err)
	must(t, r.of("other").insertOrders(ctx, 1, 0))
	if written, err := r.countWritesSince(ctx, since); err != nil || written != 2 {
		t.Errorf("a new collection and its document counted as %d writes: %v", written, err)
	}

	nowhere := committer{
		commit: func(context.Context, rig.Row) error { return nil },
		count:  func(context.Context) (int, error) { return 0, nil },
	}
	_, err = r.of("load").timeCommits(ctx, steadyLoad(10), nowhere)
	wantError(t, err, "found 0 of")

	must(t, r.Configure("name: ["))
	err = r.whileRunning(ctx, func(ctx context.Context, _ int) error { <-ctx.Done(); return nil })
	wantError(t, err, errExited.Error())
}

func TestEachOrderMustArriveOnce(t *testing.T) {
	for want, orders := range map[string][]int{"1 of 2 orders did not arrive": {2}, "arrived twice": {1, 1, 2}, "was never written": {1, 3, 2}} {
		o := observer{next: func(context.Context) ([]string, error) {
			if len(orders) == 0 {
				return nil, io.EOF
			}
			id := rig.OrderID(orders[0]).Hex()
			orders = orders[1:]
			return []string{id}, nil
		}}
		_, err := o.arrivals(t.Context(), 1, 2)
		wantError(t, err, want)
	}
}

func TestRecordMustHoldItsDocumentInAnySpelling(t *testing.T) {
	for value, want := range map[string]bool{
		`{"document":{"a":1}}`: true, `{"document": {"a": {"$numberInt": "1"}}}`: true,
		`{"document":{"a":2}}`: false, `{"document":{"a":1.0}}`: false, `{"before":{"a":1}}`: false, `{"document":{"a":1}`: false,
	} {
		if got := holdsDocument([]byte(value), []byte(`{"a":1}`)); got != want {
			t.Errorf("%s: got %t", value, got)
		}
	}
	if holdsDocument([]byte(`{}`), nil) {
		t.Error("a record that no order awaits was accepted")
	}
}

func TestPercentileIsByTheNearestRank(t *testing.T) {
	many := make(timings, 200)
	for i := range many {
		many[i] = time.Duration(i + 1)
	}
	got := timings{many.percentile(50), many.percentile(99), many[:30].percentile(99), many[:1].percentile(50)}
	if want := (timings{100, 198, 30, 1}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestIdleWritesAreCountedByKind(t *testing.T) {
	var got ledgerWrites
	for _, key := range []string{"streams", "heartbeat/3", "heartbeat/4", "lanes", "ledger/3", "gaps"} {
		got.add(key)
	}
	if want := (ledgerWrites{lease: 3, progress: 2, other: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestMeterCountsOnlyTheCommandsMemory(t *testing.T) {
	const mib = 1 << 20
	dir, err := supervise.NewDir(t.TempDir(), "meter-")
	must(t, err)
	t.Cleanup(func() { must(t, dir.Remove()) })
	r := &rig.Rig{Dir: dir}

	ballast := bytes.Repeat([]byte{1}, 300*mib)
	used, err := meter(t.Context(), r, "dd", "if=/dev/zero", "of=/dev/null", "bs=104857600", "count=1")
	runtime.KeepAlive(ballast)
	must(t, err)
	if used.PeakBytes < 100*mib || used.PeakBytes > 250*mib {
		t.Errorf("a buffer of 100 MiB, under a parent of 300 MiB, was measured as %d MiB", used.PeakBytes/mib)
	}

	_, err = meter(t.Context(), r, "sh", "-c", "echo broken >&2; exit 3")
	wantError(t, err, "broken\nexit status 3")
}

func TestReportJudgesSpeedByTheMedianAndMemoryByTheWorstRound(t *testing.T) {
	var rounds [][]figure
	for _, values := range [][2]float64{{0.9, 100}, {0.1, 151}, {0.5, 90}, {0.7, 110}} {
		rounds = append(rounds, []figure{
			{name: "ratio", value: values[0], decimals: 2, goal: atLeast(0.5)},
			{name: "steep", value: values[0], decimals: 2, goal: atLeast(0.8)},
			{name: "peak", value: values[1], goal: atMost(150)},
			{name: "time", value: values[1], goal: usuallyAtMost(150)},
		})
	}
	var out strings.Builder
	must(t, report(&out, resultsOf(rounds)))
	const want = "median least most ratio 0.60 0.10 0.90 (goal at least 0.5: met) " +
		"steep 0.60 0.10 0.90 (goal at least 0.8: missed) peak 105 90 151 (goal at most 150: missed) " +
		"time 105 90 151 (goal at most 150: met)"
	if got := strings.Join(strings.Fields(out.String()), " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestSummaryHasEachGoalAndTheWorstPeakOfAllCases(t *testing.T) {
	var goals summary
	for i, name := range []string{"first", "second"} {
		goals.add(name, resultsOf([][]figure{{
			{name: "no goal", value: 7}, {name: "peak", value: float64(100 + 60*i), goal: memoryGoal}, {name: "ratio", value: 2, goal: atLeast(1)},
		}}))
	}
	var out strings.Builder
	must(t, report(&out, goals.results()))
	const want = "median least most first: ratio 2 2 2 (goal at least 1: met) second: ratio 2 2 2 (goal at least 1: met) " +
		"peak MiB with small documents 130 100 160 (goal at most 150: missed)"
	if got := strings.Join(strings.Fields(out.String()), " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestFlagsChooseCasesAndRefuseNonsense(t *testing.T) {
	s, err := parseFlags([]string{"-case", "memory-5mb,inserts", "-events", "7", "-rounds", "2"}, io.Discard)
	must(t, err)
	if len(s.cases) != 2 || s.cases[0].name != "memory-5mb" || s.cases[1].name != "inserts" || s.events != 7 || s.rounds != 2 {
		t.Errorf("got %+v", s)
	}
	for _, args := range []string{"-case nothing", "-events 0", "-rounds -1", "inserts"} {
		if _, err := parseFlags(strings.Fields(args), io.Discard); err == nil {
			t.Errorf("%s was accepted", args)
		}
	}
}
