package kafka_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

// openTransaction sends one record in a transaction that does not end.
func (r *rig) openTransaction(lease pipeline.Lease, key string) pipeline.Attempt {
	r.Helper()
	attempt, _, err := lease.Begin(r.Context(), 0)
	r.must(err)
	r.must(attempt.Project(r.Context(), insertOf(key)))
	r.must(kafka.Flush(r.Context(), lease))
	return attempt
}

func replacedHolderWritesNothing(r *rig, atLeastOnce bool) {
	ctx, config := r.Context(), kafka.Config{Partitions: 1, AtLeastOnce: atLeastOnce}
	old := r.hold(r.sink(config), "old", time.Second)
	r.must(commit(ctx, old, "first", 2))
	var lateHeartbeat *kgo.Record
	for _, record := range r.cluster.Records(r.checkpointTopic()) {
		if string(record.Key) == "heartbeat/1" {
			lateHeartbeat = &kgo.Record{Topic: record.Topic, Key: record.Key, Value: record.Value}
		}
	}

	successor := r.hold(r.sink(config), "new", time.Minute)
	r.must(commit(ctx, successor, "second", 3))
	kafka.PretendRenewed(old)
	err := commit(ctx, old, "stale", 9)
	if !atLeastOnce && !errors.Is(err, dedup.ErrDeposed) {
		r.Fatalf("the old holder's commit gave %v", err)
	}
	r.must(r.client.ProduceSync(ctx, lateHeartbeat).FirstErr())
	for what, err := range map[string]error{
		"Fence": old.Fence(ctx), "Renew": old.Renew(ctx, nil), "Rewrite": old.Rewrite(ctx, nil, nil, nil), "Release": old.Release(ctx, nil),
	} {
		if !errors.Is(err, dedup.ErrDeposed) {
			r.Errorf("the old holder's %s gave %v", what, err)
		}
	}
	r.must(successor.Fence(ctx)) // Fence waits for the last commit's marker.
	r.wantStep(3)
	if record := r.read(r.sink(config)); record.Owner != "new" || string(record.Report) != `"new"` {
		r.Fatalf("after a late heartbeat: %+v", record)
	}
	r.must(commit(ctx, successor, "third", 4)) // This fails if the old holder has initialised its producer.
	if atLeastOnce {
		r.wantKeys("first second stale third")
	} else {
		r.wantKeys("first second third")
	}
}

func deadHolderIsWaitedOut(r *rig) {
	ctx, config := r.Context(), kafka.Config{Partitions: 1}
	dead := r.hold(r.sink(config), "dead", time.Second)
	r.openTransaction(dead, "never")
	if _, _, err := dead.Begin(ctx, 0); !errors.As(err, new(*dedup.BusyError)) {
		r.Fatalf("a second attempt gave %v", err)
	}
	integration.Eventually(r, "the status of a fresh process", func() error {
		if owner := r.read(r.sink(config)).Owner; owner != "" {
			return fmt.Errorf("the owner is %s", owner)
		}
		return nil
	})

	began := time.Now()
	lease, err := r.sink(config).Acquire(ctx, r.bid("next", time.Minute))
	r.must(err)
	if waited := time.Since(began); waited < time.Second {
		r.Fatalf("it trusted the heartbeat's timestamp, and took the lease after only %s", waited)
	}
	r.must(lease.Fence(ctx))
	r.must(commit(ctx, lease, "k", 2))
	r.wantKeys("k")
}

func timedOutTransactionRecovers(r *rig) {
	ctx, s := r.Context(), r.sink(kafka.Config{Partitions: 1})
	r.must(r.hold(s, "a", time.Minute).Release(ctx, nil))
	lease, err := s.Acquire(ctx, r.bid("a", time.Minute))
	r.must(err)
	kafka.SetTransactionTimeout(lease, 2*time.Second)
	integration.Eventually(r, "the fence", func() error { return lease.Fence(ctx) })

	attempt := r.openTransaction(lease, "late")
	integration.Eventually(r, "the timeout", func() error {
		described, err := r.admin.DescribeTransactions(ctx, "tidemark."+r.name)
		if state := described["tidemark."+r.name].State; err == nil && state != "CompleteAbort" {
			err = fmt.Errorf("the transaction is %s", state)
		}
		return err
	})
	r.must(isFault(attempt.Commit(ctx, laneAt(2)), recovery.SinkFailed, "timed out"))
	attempt.Rollback(ctx)
	r.must(lease.Fence(ctx))
	r.wantStep(1)
	r.must(commit(ctx, lease, "again", 2))
	r.wantKeys("again")
}
