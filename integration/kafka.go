package integration

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// Kafka is a real Apache Kafka cluster. A method that cannot do its job fails
// the test, so call them from the test's goroutine.
type Kafka struct {
	t       testing.TB
	brokers []string
	server  *servers.Kafka // nil if named in the environment
}

// StartKafka starts one broker, fetching Kafka if need be, and removes it when
// the test ends. That takes seconds, so let subtests share one: see [Kafka.For].
//
// If TIDEMARK_TEST_KAFKA_BROKERS is set, to plaintext host:port pairs with commas
// between them, it uses that cluster and leaves the test's topics there. Links
// work there, but the other faults fail the test.
func StartKafka(t testing.TB, opts ...Option) *Kafka {
	t.Helper()
	settings, err := kafkaKind.settings(opts)
	if err != nil {
		t.Fatal(err)
	}
	if settings.externalURL != "" {
		return &Kafka{t: t, brokers: strings.Fields(strings.ReplaceAll(settings.externalURL, ",", " "))}
	}
	server, err := servers.StartKafka(t.Context(), settings.kafka)
	if err != nil {
		t.Fatalf("start Kafka: %v", err)
	}
	cleanUp(t, "remove Kafka", func(context.Context) error { return server.Close() })
	return &Kafka{t: t, brokers: server.Brokers(), server: server}
}

// For returns the same cluster for a subtest: its methods fail t, and its links
// close when t ends. Topics and faults are shared with every other subtest.
func (k *Kafka) For(t testing.TB) *Kafka { return &Kafka{t: t, brokers: k.brokers, server: k.server} }

// Brokers returns the plaintext address of every broker. They stay valid across
// faults. Under [Auth], a client of these is a super user.
func (k *Kafka) Brokers() []string { return slices.Clone(k.brokers) }

// KafkaLogin has the credentials of an ordinary user, who starts with no ACLs.
// The principal to grant them to is "User:" followed by User.
type KafkaLogin struct {
	// Brokers speak TLS, and then SASL PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512.
	Brokers        []string
	User, Password string
	// CAFile verifies the brokers. CertFile and KeyFile are a client's
	// certificate, which the brokers ask for but do not require unless
	// "listener.name.secure.ssl.client.auth" is set to "required". All are PEM.
	CAFile, CertFile, KeyFile string
}

// Login returns the ordinary user's credentials. It needs [Auth].
func (k *Kafka) Login() KafkaLogin {
	k.t.Helper()
	if k.server == nil || k.server.Login() == nil {
		k.t.Fatal("Login needs a cluster that was started with the option Auth")
	}
	login := KafkaLogin(*k.server.Login())
	login.Brokers = slices.Clone(login.Brokers)
	return login
}

// Crash kills every broker with SIGKILL. What was acknowledged is there again
// after Restart.
func (k *Kafka) Crash() {
	k.t.Helper()
	must(k.t, "crash Kafka", k.crash)
}

// Restart starts the brokers that are down, and waits until every partition has
// a leader and all its replicas are in sync.
func (k *Kafka) Restart() {
	k.t.Helper()
	must(k.t, "restart Kafka", k.restart)
}

// KillLeader kills the broker that leads a partition with SIGKILL, and waits
// until another leads it. The broker stays down until Restart. It needs
// Brokers(3) and a replicated topic.
func (k *Kafka) KillLeader(topic string, partition int32) {
	k.t.Helper()
	must(k.t, "kill a Kafka leader", func(ctx context.Context) error { return k.killLeader(ctx, topic, partition) })
}

// IsolateLeader cuts the broker that leads a partition off from the rest of its
// cluster, and waits until another leads it. Clients still reach the broker. It
// does not learn that it was replaced, so it answers reads from its old log and
// its old metadata, and lets writes time out. IsolateLeader returns the broker's
// address, one of Brokers. It needs Brokers(3) and a replicated topic.
func (k *Kafka) IsolateLeader(topic string, partition int32) (broker string) {
	k.t.Helper()
	must(k.t, "isolate a Kafka leader", func(ctx context.Context) (err error) {
		if k.server == nil {
			return kafkaKind.errExternal("this fault")
		}
		broker, err = k.server.IsolateLeader(ctx, topic, partition)
		return err
	})
	return broker
}

// Rejoin ends IsolateLeader, and waits until every partition has a leader and
// all its replicas are in sync.
func (k *Kafka) Rejoin() {
	k.t.Helper()
	must(k.t, "rejoin a Kafka broker", func(ctx context.Context) error {
		if k.server == nil {
			return kafkaKind.errExternal("this fault")
		}
		return k.server.Rejoin(ctx)
	})
}

func (k *Kafka) crash(context.Context) error {
	if k.server == nil {
		return kafkaKind.errExternal("this fault")
	}
	k.server.Crash()
	return nil
}

func (k *Kafka) restart(ctx context.Context) error {
	if k.server == nil {
		return kafkaKind.errExternal("this fault")
	}
	return k.server.Restart(ctx)
}

func (k *Kafka) killLeader(ctx context.Context, topic string, partition int32) error {
	if k.server == nil {
		return kafkaKind.errExternal("this fault")
	}
	return k.server.KillLeader(ctx, topic, partition)
}

// LoseRecords crashes every broker, and restarts them without a partition's records from an offset on. That is what an
// unclean election or a power cut leaves: later records get the lost ones' offsets. A batch must start at the offset.
func (k *Kafka) LoseRecords(topic string, partition int32, offset int64) {
	k.t.Helper()
	must(k.t, "lose Kafka's records", func(ctx context.Context) error {
		if err := k.crash(ctx); err != nil {
			return err
		}
		if err := k.server.CutLog(topic, partition, offset); err != nil {
			return err
		}
		return k.restart(ctx)
	})
}
