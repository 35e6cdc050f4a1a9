package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

const (
	// A worker reaches its full speed after some 300,000 events on two cores, which is within two backlogs of the default size.
	warmUps = 2
	// A peer is timed by its records, so it is watched rarely enough to cost it nothing.
	peerWatchInterval = 250 * time.Millisecond
	peerStallLimit    = time.Minute
)

// peerRun is a connector that writes one backlog to a topic of its own.
type peerRun struct {
	worker
	admin       *kadm.Client
	name, topic string
	orders      int
}

func (w worker) warmUp(ctx context.Context, backlog peerBacklog) error {
	for n := range warmUps {
		if err := w.runConnector(ctx, fmt.Sprint("warmup", n), backlog, func(run peerRun) error { return run.await(ctx) }); err != nil {
			return err
		}
	}
	return nil
}

// drain measures a new connector on the backlog, and checks its records.
func (w worker) drain(ctx context.Context, backlog peerBacklog) (used usage, err error) {
	began := time.Now()
	before, err := usageSoFar(w.connect.PID())
	if err != nil {
		return usage{}, err
	}
	err = w.runConnector(ctx, "measured", backlog, func(run peerRun) (err error) {
		if err := run.await(ctx); err != nil {
			return err
		}
		used, err = usageSoFar(w.connect.PID())
		if err != nil {
			return err
		}
		used.CPU -= before.CPU
		// A transaction's markers take offsets too, so a last few records may have come after the wait.
		if err = run.check(ctx); errors.Is(err, errMissingRecords) && w.exactlyOnce {
			err = run.check(ctx)
		}
		if err != nil {
			return err
		}
		used.Wall, err = run.firstToLast(ctx, began)
		return err
	})
	return used, err
}

// runConnector calls watch between a connector's creation and its removal.
func (w worker) runConnector(ctx context.Context, label string, backlog peerBacklog, watch func(peerRun) error) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(w.rig.Brokers()...))
	if err != nil {
		return err
	}
	defer client.Close()
	// A connector with a name that is new has no stored offset, and so begins where its settings say.
	name := fmt.Sprintf("%s-%s-%s", w.connect.Settings()["group.id"], backlog.database, label)
	run := peerRun{w, kadm.NewClient(client), name, name + "." + backlog.database + "." + backlog.collection, backlog.count}
	if err = w.rig.CreateTopic(ctx, run.topic, topicPartitions); err == nil {
		err = w.connect.Add(ctx, name, w.settings(name, backlog))
	}
	if err == nil {
		err = watch(run)
	}
	if err == nil {
		err = w.connect.Remove(ctx, name)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", w.title, err)
	}
	return nil
}

// await waits until the topic has a committed offset for each order, without reading any.
func (r peerRun) await(ctx context.Context) error {
	var written int64
	for progressed := time.Now(); written < int64(r.orders); {
		if err := sleep.For(ctx, peerWatchInterval); err != nil {
			return err
		}
		ends, err := r.admin.ListCommittedOffsets(ctx, r.topic)
		if err := errors.Join(err, ends.Error()); err != nil {
			return fmt.Errorf("find the end of %s: %w", r.topic, err)
		}
		var sum int64
		ends.Each(func(end kadm.ListedOffset) { sum += end.Offset })
		if sum > written {
			written, progressed = sum, time.Now()
		} else if err := r.connect.Failure(ctx, r.name); err != nil {
			return err
		} else if time.Since(progressed) > peerStallLimit {
			return fmt.Errorf("it has written %d records of %d, and none for %s", written, r.orders, peerStallLimit)
		}
	}
	return nil
}

func (r peerRun) check(ctx context.Context) error {
	tally := newOrderTally(r.peer, r.known, r.orders)
	if err := r.rig.ReadTopic(ctx, r.topic, tally.add); err != nil {
		return err
	}
	return tally.complete()
}

// firstToLast is the time between the topic's earliest and latest timestamps. They must be the producer's,
// from after began: those of the changes would time the inserts instead.
func (r peerRun) firstToLast(ctx context.Context, began time.Time) (time.Duration, error) {
	firsts, firstErr := r.admin.ListOffsetsAfterMilli(ctx, 0, r.topic)
	lasts, lastErr := r.admin.ListMaxTimestampOffsets(ctx, r.topic)
	if err := errors.Join(firstErr, firsts.Error(), lastErr, lasts.Error()); err != nil {
		return 0, fmt.Errorf("find the timestamps of %s: %w", r.topic, err)
	}
	var stamps []int64
	for _, listed := range []kadm.ListedOffsets{firsts, lasts} {
		listed.Each(func(at kadm.ListedOffset) {
			if at.Timestamp > 0 { // an empty partition has none
				stamps = append(stamps, at.Timestamp)
			}
		})
	}
	if len(stamps) == 0 || slices.Min(stamps) < began.UnixMilli() {
		return 0, fmt.Errorf("the timestamps of %s are not the times at which its records were written", r.topic)
	}
	return time.Duration(max(1, slices.Max(stamps)-slices.Min(stamps))) * time.Millisecond, nil
}

// usageSoFar gives the CPU time and the peak memory of a process that is still running.
func usageSoFar(pid int) (usage, error) {
	const tick = 10 * time.Millisecond // of /proc, whatever the kernel's own
	stat, statErr := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	status, statusErr := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err := errors.Join(statErr, statusErr); err != nil {
		return usage{}, fmt.Errorf("measure a running process, which takes Linux: %w", err)
	}
	// The line is "pid (name) state ...", and the name may hold anything. The times are fields 14 and 15.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var user, system, kib int64
	if _, err := fmt.Sscan(fields[11]+" "+fields[12]+" "+peak, &user, &system, &kib); err != nil {
		return usage{}, fmt.Errorf("read the usage of process %d: %w", pid, err)
	}
	return usage{CPU: time.Duration(user+system) * tick, PeakBytes: kib << 10}, nil
}
