package kafka_test

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

func (r *rig) wantPosted(s *kafka.Sink, want string) {
	r.Helper()
	if got, err := s.Posted(r.Context(), r.name); err != nil || string(got) != want {
		r.Fatalf("the request is %q (%v), want %q", got, err, want)
	}
}

func requestsDoNotAffectTheLease(r *rig) {
	ctx, holder, command := r.Context(), r.sink(kafka.Config{}), r.sink(kafka.Config{})
	r.wantPosted(holder, "")
	r.must(command.Post(ctx, r.name, json.RawMessage(`"before any run"`)))
	if record := r.read(holder); record.Owner != "" || record.Ledger != nil {
		r.Fatalf("a request has made the record %+v", record)
	}
	lease := r.hold(holder, "a", time.Minute)
	r.wantPosted(holder, `"before any run"`)

	attempt, _, err := lease.Begin(ctx, 0)
	r.must(err)
	r.must(attempt.Project(ctx, insertOf("aborted")))
	r.must(kafka.Flush(ctx, lease))
	for i := range 40 {
		r.must(command.Post(ctx, r.name, json.RawMessage(strconv.Itoa(i))))
	}
	r.wantPosted(holder, "39")
	attempt.Rollback(ctx)
	r.must(lease.Renew(ctx, nil))
	r.must(commit(ctx, lease, "kept", 2))
	r.wantKeys("kept")
	r.wantStep(2)
	r.wantPosted(holder, "39")
	r.wantPosted(r.sink(kafka.Config{}), "39")

	// A deposed holder's last commit and heartbeat are far from its successor's bid, with only requests in between.
	var late []*kgo.Record
	for _, record := range r.cluster.Records(r.checkpointTopic()) {
		if key := string(record.Key); key == "heartbeat/1" && len(late) == 0 || key == "ledger/1" && len(late) == 1 {
			late = append(late, &kgo.Record{Topic: record.Topic, Key: record.Key, Value: record.Value})
		}
	}
	r.must(lease.Release(ctx, nil))
	_, err = command.Acquire(ctx, r.bid("b", time.Minute))
	r.must(err)
	for range 40 {
		r.must(command.Post(ctx, r.name, json.RawMessage(`"again"`)))
	}
	r.must(r.client.ProduceSync(ctx, late...).FirstErr())
	if owner := r.read(holder).Owner; owner != "b" {
		r.Fatalf("the owner is %q, want b", owner)
	}

	r.must(isFault(r.sink(kafka.Config{CheckpointTopic: r.checkpointTopic()}).Post(ctx, "other", nil), recovery.Misconfigured, "belongs to"))
	newer := &kgo.Record{Topic: r.checkpointTopic(), Key: []byte("request"), Value: fmt.Appendf(nil, `{"format":2,"stream":%q}`, r.name)}
	r.must(r.client.ProduceSync(ctx, newer).FirstErr())
	_, err = holder.Posted(ctx, r.name)
	r.must(isFault(err, recovery.UnreadableLedger, "newer tidemark"))
}
