//go:build soak

package scenarios

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
)

// soak is a deployment on two hosts, with the faults that can strike it. Each host runs three processes: the binary
// from MongoDB into Postgres and Kafka, the binary from Kafka into Postgres, and the counter.
type soak struct {
	t      *testing.T
	env    *env
	hosts  [2]*soakHost
	random *rand.Rand
	// faults holds, by name, the functions that begin a fault and return what ends it.
	faults  map[string]func() (end func())
	markers int
	// samples holds what each process of the first host used after each fault. That host is never restarted.
	samples map[string][]resources
}

// soakHost has its own links to the servers, so that a fault can strike it alone.
type soakHost struct {
	env       *env
	mongodb   *integration.Link
	postgres  *integration.PostgresLink
	kafka     *integration.KafkaLink
	processes map[string]*integration.Process
}

// breakable is a link to any kind of server.
type breakable interface {
	Cut()
	Stall()
	Silence()
	Slow(time.Duration)
	Heal()
}

// soakSource is a replica set or a sharded cluster.
type soakSource interface {
	integration.MongoDB
	StepDown()
	FailNextGetMore(code int, labels ...string) <-chan struct{}
}

func newSoak(t *testing.T, source soakSource, db *mongo.Database) *soak {
	e := envOn(t, source, integration.StartPostgres(t))
	e.db, e.orders, e.config.Database = db, db.Collection("orders"), db.Name()
	e.config.Name, e.config.Lease, e.config.Lanes = "soak", "10s", 2
	e.connectToKafka(integration.StartKafka(t, integration.Brokers(3)))
	s := &soak{t: t, env: e, random: rand.New(rand.NewPCG(*soakSeed, 0)), faults: map[string]func() func(){}, samples: map[string][]resources{}}
	for i := range s.hosts {
		own := *e
		host := &soakHost{env: &own, mongodb: source.Link(), postgres: e.pg.Link(), kafka: e.kafka.Link()}
		own.config.MongoURL, own.config.PostgresURL = host.mongodb.URL(), host.postgres.URL()
		own.useKafkaSinkAt(host.kafka.Brokers(), "collections: [orders]")
		s.hosts[i] = host
	}
	s.addLinkFaults()
	s.addServerFaults(source)
	s.addProcessFaults()
	return s
}

// start starts the hosts one after the other, so that the first holds every stream.
func (s *soak) start() {
	s.env.createCounts()
	s.env.createTopic(s.env.ordersTopic(), 3)
	for _, host := range s.hosts {
		host.launch()
		for _, p := range host.processes {
			host.env.pages[p].awaitReady()
		}
	}
}

func (h *soakHost) launch() {
	reader := *h.env
	reader.config.Name, reader.config.Extra, reader.config.Lanes = "reader", "", 1
	reader.config.Tables = map[string]string{"relayed": "orders"}
	reader.config.Source = fmt.Sprintf("kafka: {brokers: %q, database: %s}", strings.Join(h.kafka.Brokers(), ","), h.env.db.Name())
	h.processes = map[string]*integration.Process{
		"MongoDB to both sinks": h.env.launch(), "Kafka to Postgres": reader.launch(), "the counter": h.env.launchProgram(programSettings{}),
	}
}

func (h *soakHost) links() map[string]breakable {
	return map[string]breakable{"MongoDB": h.mongodb, "Postgres": h.postgres, "Kafka": h.kafka}
}

func (h *soakHost) heal() {
	for _, link := range h.links() {
		link.Heal()
	}
}

// onSomeHosts returns a fault that strikes one host or both. Its end heals their links, if heals is set.
func (s *soak) onSomeHosts(heals bool, strike func(*soakHost)) func() func() {
	return func() func() {
		struck := [][]*soakHost{s.hosts[:1], s.hosts[1:], s.hosts[:]}[s.random.IntN(3)]
		for _, host := range struck {
			strike(host)
		}
		return func() {
			for _, host := range struck {
				if heals {
					host.heal()
				}
			}
		}
	}
}

func (s *soak) addLinkFaults() {
	for server := range s.hosts[0].links() {
		s.faults["cut the link to "+server] = s.onSomeHosts(true, func(h *soakHost) { h.links()[server].Cut() })
		s.faults["stall the link to "+server] = s.onSomeHosts(true, func(h *soakHost) { h.links()[server].Stall() })
		s.faults["slow the link to "+server] = s.onSomeHosts(true, func(h *soakHost) { h.links()[server].Slow(100 * time.Millisecond) })
		s.faults["silence the connections to "+server] = s.onSomeHosts(false, func(h *soakHost) { h.links()[server].Silence() })
	}
	s.faults["lose the reply to a commit in Postgres"] = s.onSomeHosts(false, func(h *soakHost) { h.postgres.LoseCommitReply() })
	s.faults["lose the reply to a commit in Kafka"] = s.onSomeHosts(false, func(h *soakHost) { h.kafka.LoseCommitReply() })
	standby := s.env.pg.StartStandby()
	s.faults["lead Postgres's address to a standby"] = s.onSomeHosts(true, func(h *soakHost) { h.postgres.LeadTo(standby) })
}

func (s *soak) addServerFaults(source soakSource) {
	pg, kafka := s.env.pg, s.env.kafka
	s.faults["overload MongoDB"], s.faults["overload Postgres"], s.faults["overload Kafka"] = source.Overload, pg.Overload, kafka.Overload
	s.faults["step MongoDB's primary down"] = func() func() {
		source.StepDown()
		return func() {}
	}
	s.faults["fail a getMore"] = func() func() {
		source.FailNextGetMore(91)
		return func() {}
	}
	s.faults["crash Postgres"] = func() func() {
		pg.Crash()
		return pg.Restart
	}
	s.faults["kill a Kafka leader"] = func() func() {
		kafka.KillLeader(s.env.ordersTopic(), s.random.Int32N(3))
		return kafka.Restart
	}
	s.faults["cut a Kafka leader off from its peers"] = func() func() {
		kafka.IsolateLeader(s.env.ordersTopic(), s.random.Int32N(3))
		return kafka.Rejoin
	}
}

func (s *soak) addProcessFaults() {
	each := func(host *soakHost, act func(*integration.Process)) {
		for _, p := range host.processes {
			act(p)
		}
	}
	s.faults["freeze a host's processes"] = func() func() {
		host := s.hosts[s.random.IntN(2)]
		each(host, (*integration.Process).Freeze)
		return func() { each(host, (*integration.Process).Thaw) }
	}
	s.faults["kill the second host's processes"] = func() func() {
		each(s.hosts[1], (*integration.Process).Kill)
		return s.hosts[1].launch
	}
}
