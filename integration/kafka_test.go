package integration

import (
	"context"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func dialKafka(t *testing.T, brokers []string, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(brokers...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(50*time.Millisecond))...)
	noError(t, err)
	t.Cleanup(client.Close)
	return client
}

// newTopic creates a topic that is named after the test.
func newTopic(t *testing.T, k *Kafka, partitions int32) string {
	t.Helper()
	topic := strings.ReplaceAll(t.Name(), "/", ".")
	_, err := kadm.NewClient(dialKafka(t, k.Brokers())).CreateTopic(t.Context(), partitions, -1, nil, topic)
	noError(t, err)
	return topic
}

// begin opens a transaction and writes values to partition 0 in it.
func begin(t *testing.T, client *kgo.Client, topic string, values ...string) {
	t.Helper()
	noError(t, client.BeginTransaction())
	for _, value := range values {
		noError(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
}

func transact(t *testing.T, client *kgo.Client, end kgo.TransactionEndTry, topic string, values ...string) {
	t.Helper()
	begin(t, client, topic, values...)
	noError(t, client.EndTransaction(t.Context(), end))
}

func wantValues(t *testing.T, k *Kafka, topic string, want ...string) []KafkaRecord {
	t.Helper()
	records := k.Records(topic)
	var got []string
	for _, r := range records {
		got = append(got, string(r.Value))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%s holds %q, want %q", topic, got, want)
	}
	return records
}

// onlyThrough fails the test if a client dials anything but the link.
func onlyThrough(t *testing.T, link *KafkaLink) kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		if !slices.Contains(link.Brokers(), address) {
			t.Errorf("the client went round the link, to %s", address)
			return nil, net.ErrClosed
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	})
}

func pingKafka(t *testing.T, client *kgo.Client, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	return client.Ping(ctx)
}

func TestKafka(t *testing.T) {
	ownServers(t)
	began := time.Now()
	shared := StartKafka(t, KafkaSetting("num.partitions", "7"))
	t.Logf("the broker started in %v", time.Since(began))
	run := func(name string, test func(*testing.T, *Kafka)) {
		t.Run(name, func(t *testing.T) { test(t, shared.For(t)) })
	}
	run("SettingReachesTheBroker", settingReachesTheBroker)
	run("RecordsAreTheCommittedOnes", recordsAreTheCommittedOnes)
	run("RecordsKeepEveryField", recordsKeepEveryField)
	run("LinkCutsStallsAndSlows", linkCutsStallsAndSlows)
	run("LinkLosesOnlyACommitsReply", linkLosesOnlyACommitsReply)
	run("NamedClusterIsUsedButNotHarmed", externalClusterIsUsedButNotHarmed)
	run("CommitsSurviveACrash", commitsSurviveACrash)
}

func settingReachesTheBroker(t *testing.T, k *Kafka) {
	created, err := kadm.NewClient(dialKafka(t, k.Brokers())).CreateTopic(t.Context(), -1, -1, nil, "defaults")
	noError(t, err)
	if created.NumPartitions != 7 {
		t.Errorf("a new topic has %d partitions, want 7", created.NumPartitions)
	}
}

func recordsAreTheCommittedOnes(t *testing.T, k *Kafka) {
	wantValues(t, k, "missing")
	topic := newTopic(t, k, 2)
	wantValues(t, k, topic)

	first := dialKafka(t, k.Brokers(), kgo.TransactionalID("first"))
	transact(t, first, kgo.TryCommit, topic, "a", "b")
	transact(t, first, kgo.TryAbort, topic, "aborted")
	transact(t, first, kgo.TryCommit, topic, "c")
	r := wantValues(t, k, topic, "a", "b", "c")
	if r[0].Transaction != r[1].Transaction || r[1].Transaction == r[2].Transaction {
		t.Errorf("want a and b in one transaction and c in another: %+v", r)
	}

	// This leaves an aborted record just under the last stable offset, and its
	// marker above it.
	second := dialKafka(t, k.Brokers(), kgo.TransactionalID("second"))
	begin(t, first, topic, "aborted")
	begin(t, second, topic, "d")
	noError(t, first.EndTransaction(t.Context(), kgo.TryAbort))
	wantValues(t, k, topic, "a", "b", "c")
	noError(t, second.EndTransaction(t.Context(), kgo.TryCommit))
	wantValues(t, k, topic, "a", "b", "c", "d")
}

func recordsKeepEveryField(t *testing.T, k *Kafka) {
	topic := newTopic(t, k, 2)
	client := dialKafka(t, k.Brokers())
	noError(t, client.ProduceSync(t.Context(),
		&kgo.Record{Topic: topic, Partition: 1, Value: []byte("expired")},
		&kgo.Record{Topic: topic, Partition: 1, Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}}},
	).FirstErr())
	_, err := kadm.NewClient(client).DeleteRecords(t.Context(), kadm.OffsetsList{{Topic: topic, Partition: 1, At: 1}}.Offsets())
	noError(t, err)
	want := []KafkaRecord{{
		Topic: topic, Partition: 1, Offset: 1, Key: []byte("k"), Headers: []KafkaHeader{{"h", []byte("v")}}, Transaction: -1,
	}}
	if got := k.Records("missing", topic); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func linkCutsStallsAndSlows(t *testing.T, k *Kafka) {
	link := k.Link()
	client := dialKafka(t, link.Brokers(), onlyThrough(t, link))
	for name, fault := range map[string]func(){"cut": link.Cut, "stalled": link.Stall} {
		noError(t, pingKafka(t, client, waitLimit))
		fault()
		if pingKafka(t, client, silence) == nil {
			t.Errorf("a request got through the %s link", name)
		}
		link.Heal()
		Eventually(t, "the healed link", func() error { return pingKafka(t, client, waitLimit) })
	}
	link.Slow(silence / 2)
	began := time.Now()
	noError(t, pingKafka(t, client, waitLimit))
	if took := time.Since(began); took < silence {
		t.Errorf("a round trip took %v, want at least %v", took, silence)
	}
}

// failedEnds counts the replies to EndTxn that a client could not read.
type failedEnds chan struct{}

func (f failedEnds) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if kmsg.Key(key) == kmsg.EndTxn && err != nil {
		f <- struct{}{}
	}
}

func linkLosesOnlyACommitsReply(t *testing.T, k *Kafka) {
	topic, link, failed := newTopic(t, k, 1), k.Link(), make(failedEnds, 100)
	client := dialKafka(t, link.Brokers(), onlyThrough(t, link), kgo.TransactionalID(topic), kgo.WithHooks(failed))
	lost := link.LoseCommitReply()
	transact(t, client, kgo.TryAbort, topic, "aborted")
	if isClosed(lost) {
		t.Fatal("the reply to an abort was lost")
	}
	// The client asks again by itself, and hears the second reply.
	transact(t, client, kgo.TryCommit, topic, "a")
	if !isClosed(lost) || len(failed) != 1 {
		t.Errorf("lost is %v and the client missed %d replies, want true and 1", isClosed(lost), len(failed))
	}
	wantValues(t, k, topic, "a")
}

func externalClusterIsUsedButNotHarmed(t *testing.T, host *Kafka) {
	topic := newTopic(t, host, 1)
	t.Setenv(kafkaKind.env, fmt.Sprintf("%s, %[1]s", host.Brokers()[0]))
	k := StartKafka(t)
	transact(t, dialKafka(t, k.Link().Brokers(), kgo.TransactionalID(topic)), kgo.TryCommit, topic, "a")
	wantErrorText(t, k.crash(t.Context()), "unset TIDEMARK_TEST_KAFKA_BROKERS")
	wantValues(t, host, topic, "a")
}

func commitsSurviveACrash(t *testing.T, k *Kafka) {
	topic := newTopic(t, k, 1)
	client := dialKafka(t, k.Brokers(), kgo.TransactionalID(topic))
	transact(t, client, kgo.TryCommit, topic, "a")
	wantErrorText(t, k.killLeader(t.Context(), topic, 0), "no majority")
	k.Crash()
	if pingKafka(t, client, silence) == nil {
		t.Error("the broker answers after the crash")
	}
	k.Restart()
	transact(t, client, kgo.TryCommit, topic, "b")
	wantValues(t, k, topic, "a", "b")
}
