package scenarios

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// status is a stream in the output of `status --json`.
type status struct {
	Name, State, Owner, Runbook, Cause, Warning string

	Mark struct {
		Token       string
		ClusterTime string `json:"cluster_time"`
		Time        string
	} `json:"high_water_mark"`
	Lag                     *float64 `json:"lag_seconds"`
	Applied, Copied, Parked int64
	Progress                []pipeline.Progress
	Views                   []pipeline.ViewStatus
	Lanes                   int
	Busy                    []struct{ Holder, Since string }
	Gaps                    []gap
	Counters                map[string]int64
}

type gap struct{ Cause, By, Effect string }

func (e *env) statuses() []status {
	e.t.Helper()
	out, err := e.command("status", "--json").Output()
	e.must(err)
	var reply struct{ Streams []status }
	e.must(json.Unmarshal(out, &reply))
	return reply.Streams
}

func (e *env) status() status {
	e.t.Helper()
	return e.statuses()[0]
}

func (e *env) awaitStatus(what string, holds func(status) bool) status {
	e.t.Helper()
	var s status
	integration.Eventually(e.t, what, func() error {
		s = e.status()
		if !holds(s) {
			return fmt.Errorf("the status is %+v", s)
		}
		return nil
	})
	return s
}

// mark reads the stored high-water mark.
func (e *env) mark() checkpoint.Checkpoint {
	e.t.Helper()
	s, err := pipeline.ReadStatus(e.t.Context(), defaultStream, e.sink())
	e.must(err)
	return s.Mark
}

// wantMarkBefore checks that the stored mark has not reached an event that is not yet applied.
func (e *env) wantMarkBefore(event checkpoint.Time) {
	e.t.Helper()
	if mark := e.mark(); mark.Through >= event {
		e.t.Fatalf("the mark is complete through %s, and the event at %s is not applied", mark.Through, event)
	}
}

// wantStored fails the test if a check of the stored ledger fails. Postgres shows a commit at once. Kafka shows it
// only when the broker has written the transaction's marker, which can be after the writer has exited, so for a
// Kafka sink the check is repeated until it passes.
func (e *env) wantStored(what string, check func() error) {
	e.t.Helper()
	if e.config.PostgresURL == "" {
		integration.Eventually(e.t, what, check)
	} else if err := check(); err != nil {
		e.t.Fatalf("want %s: %v", what, err)
	}
}

// wantStatus returns the stored status of the first stream, which must meet the condition.
func (e *env) wantStatus(what string, holds func(status) bool) (s status) {
	e.t.Helper()
	e.wantStored(what, func() error {
		s = e.status()
		if !holds(s) {
			return fmt.Errorf("the status is %+v", s)
		}
		return nil
	})
	return s
}

func (e *env) wantApplied(n int) {
	e.t.Helper()
	e.wantStatus(fmt.Sprint(n, " applied changes"), func(s status) bool { return s.Applied == int64(n) })
}

func (e *env) wantParkedCount(n int64) {
	e.t.Helper()
	e.wantStatus(fmt.Sprint(n, " parked events"), func(s status) bool { return s.Parked == n })
}

// wantHalt runs `run --once`, which must halt for the cause and store that. It returns the runbook.
func (e *env) wantHalt(cause string) string {
	e.t.Helper()
	out := e.tidemark(4, "run", "--once")
	s := e.wantStatus("a halt for "+cause, func(s status) bool { return s.State == "halted" && s.Cause == cause })
	e.wantText(out, s.Runbook, "docs/runbooks.md#"+cause)
	return s.Runbook
}

type parkedEvent struct {
	Number                 int64
	Collection, ID, Reason string
}

// wantParked checks that `dlq list` shows these _ids and that the status counts as many. It returns the list.
func (e *env) wantParked(ids ...string) (parked []parkedEvent) {
	e.t.Helper()
	e.wantStored(fmt.Sprint("the parked events ", ids), func() error {
		out, err := e.command("dlq", "list", "--json").Output()
		e.must(err)
		var reply struct{ Parked []parkedEvent }
		e.must(json.Unmarshal(out, &reply))
		parked = reply.Parked
		same := slices.EqualFunc(parked, ids, func(p parkedEvent, id string) bool { return p.ID == id })
		if counted := e.status().Parked; !same || counted != int64(len(ids)) {
			return fmt.Errorf("the status counts %d, and the list is:\n%s", counted, out)
		}
		return nil
	})
	return parked
}
