package atleastonce_test

import (
	"errors"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func pausesAndResumes(f *fixture) {
	ctx := f.t.Context()
	f.insert(1, "a")
	f.start(f.sink(atleastonce.Config{}))
	f.awaitCopy(1)
	must(f.t, pipeline.Pause(ctx, f.stream, nil, f.ledger, quiet)) // as the binary does, with only the ledger
	f.insert(1, "b")
	if err := f.once(f.sink(atleastonce.Config{})); !errors.Is(err, pipeline.ErrPaused) || len(f.store.all()) != 1 {
		f.t.Fatalf("a paused stream's run returned %v, and the store has %s", err, f.store.history())
	}
	if err := pipeline.Pause(ctx, f.stream+"-misspelled", nil, f.ledger, quiet); err == nil {
		f.t.Error("a stream that does not exist was paused")
	}

	found, err := pipeline.Resume(ctx, f.stream, mongodb.Watch(f.db), f.sink(atleastonce.Config{}), quiet)
	if err != nil || found != (pipeline.Resumption{Paused: true}) {
		f.t.Fatalf("Resume returned %+v and %v", found, err)
	}
	f.awaitStatus("the change", func(s pipeline.Status) bool { return s.Applied == 1 })
}

// The frozen holder has the first epoch, which a ledger that started over would give out again.
func forgottenHolderCommitsNothing(f *fixture) {
	ctx := f.t.Context()
	must(f.t, f.ledger.Prepare(ctx))
	frozen, err := f.ledger.Acquire(ctx, pipeline.Bid{Stream: f.stream, Owner: "frozen", Lease: time.Second, Report: []byte(`{}`)})
	must(f.t, err)
	defer func() { _ = frozen.Release(ctx, []byte(`{}`)) }() // It has been deposed.
	must(f.t, frozen.Fence(ctx))
	forget := func() {
		f.t.Helper()
		must(f.t, pipeline.Forget(ctx, f.stream, nil, f.ledger, func([]pipeline.Status) error { return nil }, quiet))
	}
	forget()

	f.insert(1, "a", "b")
	f.store.beforeEach(rejectPermanently("a"))
	must(f.t, f.once(f.sink(atleastonce.Config{}), pipeline.WithPolicy(recovery.Policy{OnBadEvent: recovery.Park})))
	record, err := f.ledger.Read(ctx, f.stream)
	must(f.t, err)
	if record.Parked != 1 || frozen.Rewrite(ctx, record.Ledger, record.Ledger.Replan(nil), nil) == nil {
		f.t.Fatalf("the frozen holder has rewritten the new stream's ledger, or %d events are parked and not 1", record.Parked)
	}

	forget()
	status, err := pipeline.ReadStatus(ctx, f.stream, f.ledger)
	if err != nil || status.State != pipeline.StateNew || status.Parked != 0 {
		f.t.Fatalf("a forgotten stream has the status %+v (%v)", status, err)
	}
}
