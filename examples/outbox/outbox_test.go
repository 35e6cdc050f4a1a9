package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func TestEachMessageIsPublishedOnceAcrossARestart(t *testing.T) {
	program := filepath.Join(t.TempDir(), "outbox")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	rs, cluster := integration.StartReplicaSet(t), integration.StartKafka(t)
	shop := rs.Database()
	sink := kafka.New(kafka.Config{Brokers: cluster.Brokers()}, outbox)
	defer sink.Close()
	var want []string
	send := func() {
		message := bson.M{"aggregate": "order", "key": "7", "type": "Paid", "payload": bson.M{"n": len(want)}}
		want = append(want, fmt.Sprintf(`7 Paid {"n":%d}`, len(want)))
		if _, err := shop.Collection("outbox").InsertOne(t.Context(), message); err != nil {
			t.Fatal(err)
		}
		if _, err := shop.Collection("outbox").DeleteMany(t.Context(), bson.M{}); err != nil {
			t.Fatal(err)
		}
	}

	want = append(want, `7 Early {}`) // The first start copies it.
	if _, err := shop.Collection("outbox").InsertOne(t.Context(), bson.M{"aggregate": "order", "key": "7", "type": "Early", "payload": bson.M{}}); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		cmd := exec.Command(program)
		cmd.Env = append(os.Environ(), "MONGODB_URL="+rs.URL(), "MONGODB_DATABASE="+shop.Name(), "KAFKA_BROKERS="+strings.Join(cluster.Brokers(), ","))
		p := integration.StartProcess(t, cmd)
		integration.Eventually(t, "the stream to catch up", func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			return pipeline.Wait(ctx, "outbox", mongodb.Watch(shop), sink)
		})
		send()
		integration.Eventually(t, "the messages", func() error {
			var got []string
			for _, r := range cluster.Records("events.order") {
				got = append(got, fmt.Sprintf("%s %s %s", r.Key, r.Headers[1].Value, r.Value))
			}
			if !slices.Equal(got, want) {
				return fmt.Errorf("got %q, want %q", got, want)
			}
			return nil
		})
		if code := p.Stop(); code != 0 {
			t.Fatalf("SIGTERM gave exit code %d", code)
		}
		send() // for the next start to find
	}
}
