package kafka_test

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

func suspendedHolderChecksItsLease(r *rig) {
	ctx, config := r.Context(), kafka.Config{Partitions: 1, AtLeastOnce: true}
	old := r.hold(r.sink(config), "old", time.Second)
	r.must(commit(ctx, r.hold(r.sink(config), "new", time.Minute), "newer", 2))
	kafka.Suspend(old)
	// The check of the lease may take only one lease, so on a busy machine it can time out before it learns the answer.
	integration.Eventually(r, "the holder to learn that it is deposed", func() error {
		switch err := commit(ctx, old, "stale", 2); {
		case errors.Is(err, dedup.ErrDeposed):
		case errors.Is(err, context.DeadlineExceeded):
			return err
		default:
			r.Fatalf("the suspended holder's commit gave %v", err)
		}
		return nil
	})
	r.wantKeys("newer")
}

// A stream that is stopped in the middle of a write must not leave readers waiting for its transaction's timeout.
func releaseAbortsAnUnansweredWrite(r *rig) {
	ctx, link := r.Context(), r.cluster.Link()
	lease, err := r.sink(kafka.Config{Brokers: link.Brokers(), Partitions: 1}).Acquire(ctx, r.bid("a", time.Minute))
	r.must(err)
	// Neither timeout can expire during the test, so only Release can end the transaction, however slow the broker is.
	kafka.SetTransactionTimeout(lease, 10*time.Minute)
	kafka.SetReleaseTimeout(lease, 10*time.Minute)
	r.must(lease.Fence(ctx))
	r.must(lease.Rewrite(ctx, nil, checkpoint.Ledger{laneAt(1)}, nil))

	attempt := r.openTransaction(lease, "open")
	r.must(attempt.Project(ctx, insertOf("unanswered")))
	link.Stall()
	stopped, cancel := context.WithTimeout(ctx, 200*time.Millisecond) // The write gets no answer however long this is.
	defer cancel()
	if err := kafka.Flush(stopped, lease); err == nil {
		r.Fatal("a write over a stalled link succeeded")
	}
	link.Heal()
	attempt.Rollback(ctx)
	if !r.hasOpenTransaction() {
		r.Fatal("the transaction was ended in the epoch of a write that could still arrive")
	}
	r.must(lease.Release(ctx, nil))
	integration.Eventually(r, "the abort", func() error {
		if r.hasOpenTransaction() {
			return errors.New("the transaction is open")
		}
		return nil
	})
	r.wantKeys("")
}

func (r *rig) hasOpenTransaction() bool {
	described, err := r.admin.DescribeTransactions(r.Context(), "tidemark."+r.name)
	r.must(err)
	return described["tidemark."+r.name].State == "Ongoing"
}

func compactionCommandRuns(r *rig) {
	r.createTopic(r.checkpointTopic(), 1)
	s := r.sink(kafka.Config{})
	fault := recovery.Classify(s.Create(r.Context(), r.name), "")
	parts := strings.Split(fault.Remedy, "`")
	if len(parts) != 3 || !strings.HasPrefix(parts[1], "kafka-configs.sh ") {
		r.Fatalf("the remedy is %q", fault.Remedy)
	}
	cmd, err := servers.KafkaTool(r.Context(), "kafka.admin.ConfigCommand", strings.Fields(strings.ReplaceAll(parts[1], "'", ""))[1:]...)
	r.must(err)
	if out, err := cmd.CombinedOutput(); err != nil {
		r.Fatalf("%s: %v\n%s", parts[1], err, out)
	}
	integration.Eventually(r, "the topic to be accepted", func() error { return s.Create(r.Context(), r.name) })
}
