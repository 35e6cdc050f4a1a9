package scenarios

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
)

// These scenarios are about what a topic has lost, or never had, by the time that its reader comes to it.

// produceKeyed writes pairs of a key and a value to the first partition, in one batch. An empty value is a tombstone.
func (w *logWorld) produceKeyed(written time.Time, pairs ...string) {
	w.t.Helper()
	var records []*kgo.Record
	for pair := range slices.Chunk(pairs, 2) {
		record := &kgo.Record{Topic: w.topic(), Key: []byte(pair[0]), Timestamp: written}
		if pair[1] != "" {
			record.Value = []byte(pair[1])
		}
		records = append(records, record)
	}
	w.must(w.client.ProduceSync(w.t.Context(), records...).FirstErr())
}

// configureTopic takes pairs of a setting's name and its value.
func (w *logWorld) configureTopic(pairs ...string) {
	w.t.Helper()
	var changes []kadm.AlterConfig
	for pair := range slices.Chunk(pairs, 2) {
		changes = append(changes, kadm.AlterConfig{Name: pair[0], Value: &pair[1]})
	}
	_, err := w.admin.AlterTopicConfigs(w.t.Context(), changes, w.topic())
	w.must(err)
	integration.Eventually(w.t, "the topic's new settings", func() error {
		described, err := w.admin.DescribeTopicConfigs(w.t.Context(), w.topic())
		w.must(err)
		if !slices.ContainsFunc(described[0].Configs, func(c kadm.Config) bool { return c.Key == pairs[0] && c.MaybeValue() == pairs[1] }) {
			return errors.New("it has the old ones")
		}
		return nil
	})
}

// obey runs a command that a message has printed. The message must have it as it is given, with T for a time,
// but for the name of its sink or stream.
func (w *logWorld) obey(message, command string, t time.Time) {
	w.t.Helper()
	verb := strings.TrimSuffix(command, " --time T")
	printed := regexp.MustCompile("`tidemark (" + verb + " [^ `]+" + command[len(verb):] + ")`").FindStringSubmatch(message)
	if printed == nil {
		w.t.Fatalf("the message does not advise tidemark %s:\n%s", command, message)
	}
	args := strings.Fields(regexp.MustCompile(` T$`).ReplaceAllString(printed[1], " "+t.UTC().Format(time.RFC3339)))
	if args[0] == "checkpoint" {
		args = append(args, "--yes") // in place of the answer on a terminal
	}
	w.tidemark(0, args...)
}

func (w *logWorld) wantGap(effect string) {
	w.t.Helper()
	gaps := w.status().Gaps
	if !slices.ContainsFunc(gaps, func(g struct{ Cause, By, Effect string }) bool { return strings.Contains(g.Effect, effect) }) {
		w.t.Fatalf("the gaps are %+v, want one with %q", gaps, effect)
	}
}

func (w *logWorld) haltsWhenCompactionDropsADelete() {
	w.create(w.topic(), 1)
	w.configureTopic("cleanup.policy", "compact", "delete.retention.ms", "100", "segment.ms", "10", "min.cleanable.dirty.ratio", "0")
	w.produceKeyed(time.Now(), "1", change("insert", 1, 0), "2", change("insert", 2, 0))
	w.once()
	w.produceKeyed(time.Now(), "1", change("delete", 1, 0), "1", "")
	integration.Eventually(w.t, "compaction to drop the tombstone", func() error {
		w.produceKeyed(time.Now(), "9", change("replace", 9, 0)) // which rolls the segment
		for _, r := range w.bridge.kafka.Records(w.topic()) {
			if string(r.Key) == "1" {
				return errors.New("the key is still there")
			}
		}
		return nil
	})
	runbook := w.wantHalt("history-lost")
	w.wantText(runbook, "compaction has removed the offsets 2 to", "delete.retention.ms")
	w.wantText(w.tidemark(3, "check"), "compaction has removed")

	w.configureTopic("delete.retention.ms", "3600000")
	w.wantHalt("history-lost")
	w.obey(runbook, "checkpoint skip", time.Time{})
	w.obey(runbook, "rebuild", time.Time{})
	w.once()
	w.wantRows("orders", "2=0 9=0")
	w.wantGap("Deletes that compaction has removed")
}

func (w *logWorld) refusesARebuildFromATrimmedCompactedTopic() {
	w.create(w.topic(), 1)
	w.produceKeyed(time.Now(), "1", change("insert", 1, 0), "2", change("insert", 2, 0))
	w.once()
	w.trim(1)
	w.configureTopic("cleanup.policy", "compact")
	p := integration.StartProcess(w.t, w.command("rebuild"))
	code := p.Wait()
	w.wantRows("orders", "1=0 2=0")
	w.wantExit(p, code, 2)
	w.wantText(p.Output(), "starts at offset 1", "set start: earliest")
	w.once() // the refusal has left no replay behind

	w.sql(`update orders set doc = '{"n": 9}' where id = '2'`)
	w.read("start: earliest")
	w.tidemark(0, "rebuild")
	w.wantRows("orders", "1=0 2=0")
}

// logTrimmedOnceListed is a source whose log is trimmed just after it was first found whole.
type logTrimmedOnceListed struct {
	*kafka.Source
	trim func()
}

func (s logTrimmedOnceListed) Partitions(ctx context.Context, request pipeline.Request) ([]pipeline.Partition, error) {
	defer s.trim()
	return s.Source.Partitions(ctx, request)
}

func (w *logWorld) removesNoRowIfTrimmedDuringARebuild() {
	w.create(w.topic(), 1)
	w.produce(w.topic(), 0, change("insert", 1, 0), change("insert", 2, 0))
	source := kafka.Read(kafka.Config{Brokers: w.bridge.kafka.Brokers(), TopicPrefix: "cdc", Database: w.db.Name()}, kafka.StartEarliest())
	defer source.Close()
	sink, quiet := postgres.New(w.pg.Pool(), postgres.Mirror("orders", pgx.Identifier{"orders"})), pipeline.WithLogger(slog.New(slog.DiscardHandler))
	w.must(pipeline.Run(w.t.Context(), w.file.Name, source, sink, pipeline.Once(), quiet))

	trimmed := logTrimmedOnceListed{source, sync.OnceFunc(func() { w.trim(1) })}
	_, err := pipeline.Rebuild(w.t.Context(), w.file.Name, trimmed, sink, nil, quiet)
	w.wantRows("orders", "1=0 2=0")
	w.wantText(fmt.Sprint(err), "retention has trimmed the log during the rebuild")
	_, err = pipeline.Rebuild(w.t.Context(), w.file.Name, source, sink, nil, quiet)
	w.must(err)
	w.wantRows("orders", "1=0 2=0")
}

// It restarts the broker, so nothing may run beside it.
func (w *logWorld) haltsOnALogThatWasCutAndHasGrown() {
	w.create(w.topic(), 1)
	w.produce(w.topic(), 0, change("insert", 1, 0))
	w.produce(w.topic(), 0, change("insert", 2, 0), change("insert", 3, 0))
	w.once()
	w.bridge.kafka.LoseRecords(w.topic(), 0, 1)

	// The new records are stamped before the lost ones, so that only the leader epoch says where the cut was.
	again, err := kgo.NewClient(kgo.SeedBrokers(w.bridge.kafka.Brokers()...), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	w.must(err)
	defer again.Close()
	w.client = again
	w.produceKeyed(time.Now().Add(-time.Hour), "4", change("insert", 4, 0), "5", change("insert", 5, 0), "6", change("insert", 6, 0))
	runbook := w.wantHalt("source-changed")
	w.wantText(runbook, "was cut back to offset 1, and the stream had read it up to 3")
	w.wantRows("orders", "1=0 2=0 3=0")
	w.obey(runbook, "checkpoint skip", time.Time{})
	w.once()
	w.wantRows("orders", "1=0 2=0 3=0 4=0 5=0 6=0")
	w.wantApplied(6)
	w.wantGap("goes back to offset 1")
}

func (w *logWorld) haltsOrParksOnceLookupsStop() {
	bare := func(id int) string {
		return fmt.Sprintf(`{"op":"update","collection":"orders","key":{"_id":%d},"updated":{"n":5}}`, id)
	}
	written := time.Now().Add(-time.Hour).Truncate(time.Second)
	later := written.Add(20 * time.Second)
	w.create(w.topic(), 1)
	w.produceKeyed(written, "1", change("update", 1, 1), "2", change("insert", 2, 0), "2", bare(2), "3", bare(3), "3", change("delete", 3, 0))
	// A change from well after those records were written shows that no delete is still to come.
	w.produceKeyed(later, "4", strings.Replace(change("insert", 4, 0), "{", fmt.Sprintf(`{"time":%q,`, later.UTC().Format(time.RFC3339)), 1))
	runbook := w.wantHalt("bad-event")
	w.wantText(runbook, "the update of _id 2", "has no document in its record", "offset 2", "stopped looking documents up")

	w.obey(runbook, "checkpoint set --time T", later)
	w.once()
	wantValue(w.world, `select count(*) from orders where id = '4'`, 1)

	w.file.Name, w.file.Tables = w.file.Name+"2", map[string]string{"skipped": "orders"}
	w.obey(w.wantHalt("bad-event"), "checkpoint skip", time.Time{})
	w.once()
	w.wantRows("skipped", "1=1 2=0 4=0")

	w.file.Name, w.file.Tables, w.file.OnBadEvent = w.file.Name+"3", map[string]string{"parked": "orders"}, "park"
	w.once()
	w.wantRows("parked", "1=1 2=0 4=0")
	if s := w.status(); s.Parked != 1 {
		w.t.Fatalf("the status is %+v", s)
	}
}

// The only record of the document 2 is an update that lacks it. The document exists, so its row must stay.
func (w *logWorld) keepsTheRowOfAParkedUpdateInARebuild() {
	written := time.Now().Add(-time.Hour)
	w.create(w.topic(), 1)
	w.produceKeyed(written, "1", change("update", 1, 1), "2", `{"op":"update","collection":"orders","key":{"_id":2}}`,
		"3", strings.Replace(change("insert", 3, 0), "{", fmt.Sprintf(`{"time":%q,`, time.Now().UTC().Format(time.RFC3339)), 1))
	w.file.OnBadEvent = "park"
	w.once()
	w.sql(`insert into orders values ('2', '{"n": 2}'), ('7', '{"n": 7}')`)
	w.tidemark(0, "rebuild")
	w.wantRows("orders", "1=1 2=2 3=0")
}
