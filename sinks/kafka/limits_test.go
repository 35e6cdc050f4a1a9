package kafka_test

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/connect"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

// ownUser adds a user who may do everything with the rig's topics, and returns the configuration that the binary would
// make for it. SCRAM's standard would change the password's ½ and its non-breaking space, and Kafka does not.
func (r *rig) ownUser() kafka.Config {
	const password = "1½\u00a0secrets"
	ctx, login := r.Context(), r.cluster.Login()
	added, err := r.admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: r.name, Password: password, Mechanism: kadm.ScramSha512, Iterations: 4096}})
	r.must(errors.Join(err, added.Error()))
	_, err = r.admin.CreateACLs(ctx, kadm.NewACLs().Allow("User:"+r.name).Topics(r.name, r.checkpointTopic()).
		TransactionalIDs("tidemark."+r.name).ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpAll))
	r.must(err)

	c := kafka.Config{Brokers: login.Brokers}
	c.TLS, c.SASL, err = connect.Kafka(&config.TLS{CAFile: login.CAFile}, &config.SASL{Mechanism: "scram-sha-512", Username: r.name, Password: password})
	r.must(err)
	sink := r.sink(c)
	integration.Eventually(r, "the login and the ACLs", func() error { return sink.Create(ctx, r.name) })
	return c
}

// padded is byCustomer with a header of that many bytes, which do not compress.
func padded(topic string, bytes int) kafka.Projector {
	return kafka.Project("orders", func(_ context.Context, c pipeline.Change[order]) ([]kafka.Record, error) {
		key, padding := []byte(strconv.Itoa(c.Document.N%customers)), []kafka.Header{{Key: "padding", Value: randomBytes(bytes)}}
		return []kafka.Record{{Topic: topic, Key: key, Value: []byte(c.Key), Headers: padding}}, nil
	})
}

// publishesUnderAQuota places orders of 10 kB under a quota of 100 KiB/s, and then a few more.
func publishesUnderAQuota(r *rig, orders int) {
	user := r.ownUser()
	altered, err := r.admin.AlterClientQuotas(r.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: &r.name}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 100 << 10}, {Key: "consumer_byte_rate", Value: 100 << 10}},
	}})
	r.must(err)
	r.must(altered[0].Err)

	var named atomic.Bool
	s := r.shop()
	process := s.start(r.name, r.sink(user, padded(r.name, 10_000)), pipeline.WithLease(time.Minute), pipeline.WithObserver(func(status pipeline.Status) {
		if strings.Contains(status.Warning, "producer_byte_rate") {
			named.Store(true)
		}
		if status.Cause == recovery.SinkUnreachable || status.Cause == recovery.Stuck {
			r.Errorf("the stream is %s: %s", status.State, status.Runbook)
		}
	}))
	s.awaitApplied(r.name, 0)
	for s.placed < orders {
		r.must(s.place(r.Context(), min(orders-s.placed, 400)))
		s.awaitApplied(r.name, s.placed)
	}
	integration.Eventually(r, "a warning that names the quota", func() error {
		if named.Load() {
			return nil
		}
		r.must(s.place(r.Context(), 1)) // On a slow machine, the orders so far have stayed within the quota.
		return errors.New("there is none")
	})
	r.must(s.place(r.Context(), customers))
	s.wantEveryOrder(r.name, false)
	r.must(process.stop())
}

// The publisher has the topic's old settings, so only the broker knows that a record now needs a key.
func invalidRecordIsABadEvent(r *rig) {
	d := r.newDriver(kafka.Config{}, kafka.Project("orders", func(_ context.Context, c pipeline.Change[note]) ([]kafka.Record, error) {
		record := kafka.Record{Topic: r.name, Key: []byte(c.Key), Value: []byte(c.Key)}
		if c.Document.Bad {
			record.Key = nil
		}
		return []kafka.Record{record}, nil
	}))
	good, bad := bson.M{}, bson.M{"bad": true}
	for _, park := range []bool{false, true} {
		d.restart(park)
		r.must(d.span(d.change(insert, "a", good)))
		r.configure(r.name, "cleanup.policy", "compact")
		err := d.span(d.change(insert, "b", good), d.change(insert, "c", bad), d.change(insert, "d", good), d.change(insert, "e", bad))
		if !park {
			err = isFault(err, recovery.BadEvent, "_id c", "code 87", "cleanup.policy")
		}
		r.must(err)
		r.configure(r.name, "cleanup.policy", "delete")
	}
	d.wantParked("1:c 2:e")
	r.wantValues("a a b d")
}

// For a batch that is too large, a broker does not say which record is at fault.
func unnamedRecordIsFoundInItsBatch(r *rig) {
	d := r.newDriver(kafka.Config{}, noteProjector(r.name, new(bool)))
	r.must(d.span(d.change(insert, "a", bson.M{"text": "a1"})))
	r.setLimit(r.name, "2000")
	r.must(d.span(d.change(insert, "b", bson.M{"text": "b1"}), d.change(insert, "c", bson.M{"padding": randomBytes(3000)}), d.change(insert, "d", bson.M{"text": "d1"})))
	d.wantParked("1:c")
	r.wantValues("a1 b1 d1")
}

func recordOverMaxRequestBytesIsABadEvent(r *rig) {
	d := r.newDriver(kafka.Config{MaxRequestBytes: 20_000}, noteProjector(r.name, new(bool)))
	r.must(d.span(d.change(insert, "a", bson.M{"padding": randomBytes(50_000)}), d.change(insert, "b", bson.M{"text": "b1"})))
	entries := d.wantParked("1:a")
	if !strings.Contains(entries[0].Reason, "max_request_bytes") {
		r.Fatalf("the reason is %q", entries[0].Reason)
	}
	d.config.MaxRequestBytes = 100_000
	d.restart(true)
	d.retry(entries...)
	d.wantParked("")
}

// A topic that allows no difference between the clocks rejects nearly every record. It would reject a transaction's
// markers too, and that transaction would then hold up the other tests, so the sink uses none.
func wrongClockIsNamed(r *rig) {
	r.createTopic(r.name, 1, "message.timestamp.before.max.ms=0")
	d := r.newDriver(kafka.Config{AtLeastOnce: true})
	integration.Eventually(r, "a rejected timestamp", func() error {
		r.must(d.lease.Fence(r.Context()))
		return isFault(d.span(d.change(insert, "a", bson.M{})), recovery.SinkRefused, "code 32", "clock", "message.timestamp.before.max.ms")
	})
}

func TestScriptCreatesTheBestTopicThatTheClusterAllows(t *testing.T) {
	for name, c := range map[string]struct{ refused, want string }{
		"three brokers":   {`*nothing*`, "--replication-factor 3 --config delete.retention.ms=600000 --config max.message.bytes=33554432"},
		"one broker":      {`*replication-factor*`, "--if-not-exists --config delete.retention.ms=600000 --config max.message.bytes=33554432"},
		"Confluent Cloud": {`*bytes=33554432*|*segment.ms*|*dirty.ratio*`, "--config segment.bytes=52428800"},
		"no settings":     {`*segment*`, "--replication-factor 3 --topic"},
		"no access":       {`*`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r, dir := &rig{T: t}, t.TempDir()
			r.must(os.WriteFile(filepath.Join(dir, "kafka-topics.sh"), []byte("#!/bin/sh\ncase \"$*\" in "+c.refused+") exit 1;; esac\necho \"$*\"\n"), 0o700))
			r.must(os.WriteFile(filepath.Join(dir, "kafka-acls.sh"), []byte("#!/bin/sh\n"), 0o700))
			cmd := exec.Command("sh", "-c", r.sink(kafka.Config{Brokers: []string{"127.0.0.1:1"}}).Script("s"))
			cmd.Env = []string{"PATH=" + dir, "PRINCIPAL=User:u", "TOPIC_PREFIX=p"}
			out, err := cmd.Output()
			if created := string(out); (err == nil) != (c.want != "") || !strings.Contains(created, c.want) || strings.Count(created, "cleanup.policy=compact") > 1 {
				t.Fatalf("it created %q and ended with %v, want %q", created, err, c.want)
			}
		})
	}
}

// A checkpoint topic that an earlier release has created takes records of a megabyte.
func smallCheckpointTopicNamesItsRemedy(r *rig) {
	ctx := r.Context()
	r.createTopic(r.checkpointTopic(), 1, "cleanup.policy=compact", "max.message.bytes=20000")
	long := laneAt(2)
	long.Checkpoint.Token = hex.EncodeToString(randomBytes(30_000))
	store := func() (storeErr, releaseErr error) {
		lease := r.hold(r.sink(kafka.Config{}), "a", time.Minute)
		storeErr = lease.Rewrite(ctx, checkpoint.Ledger{laneAt(1)}, checkpoint.Ledger{long}, nil)
		return storeErr, lease.Release(ctx, json.RawMessage(strconv.Quote(long.Checkpoint.Token)))
	}
	storeErr, releaseErr := store()
	r.must(isFault(storeErr, recovery.UnreadableLedger, "--add-config max.message.bytes=33554432"))
	r.must(isFault(releaseErr, recovery.UnreadableLedger, "--add-config max.message.bytes=33554432"))
	r.setLimit(r.checkpointTopic(), "33554432")
	r.must(errors.Join(store()))
	r.wantStep(2)
}
