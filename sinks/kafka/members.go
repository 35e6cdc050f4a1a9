package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// process holds a member for each stream of each Kafka sink that is open in this process. Kafka cannot say which
// streams write to a topic, so this is how one sink learns of another's.
var process = struct {
	sync.Mutex
	members map[*member]bool
}{members: map[*member]bool{}}

// member is a stream as the other streams of its process see it.
type member struct {
	sink    *Sink
	journal *journal

	// The process's lock guards the rest.
	cluster   string // Kafka's id for itself, once identify has asked
	partition bool   // it is one of a Splitter's streams
	group     string // the name that Run was given, once Reserve has said
	source    string // the id of the deployment that it reads, if the source can tell
	leases    map[*lease]bool
	// reserved and checked hold the collection for each topic, by foldTopic. Check has only asked about those in
	// checked, so they stand in the way of other checks and never of a stream that runs.
	reserved, checked map[string]pipeline.Namespace
}

// join makes a stream known to the others until its sink is closed. It does no I/O, so streams that start together
// know of each other before any of them can publish.
func (s *Sink) join(j *journal) *member {
	process.Lock()
	defer process.Unlock()
	m := &member{
		sink: s, journal: j, leases: map[*lease]bool{},
		reserved: map[string]pipeline.Namespace{}, checked: map[string]pipeline.Namespace{},
	}
	process.members[m] = true
	return m
}

// identify asks for the cluster's id, unless the member has it.
func (m *member) identify(ctx context.Context) error {
	process.Lock()
	known := m.cluster != ""
	process.Unlock()
	if known {
		return nil
	}
	cluster, err := m.sink.client.ClusterID(ctx)
	if err != nil {
		return err
	}
	process.Lock()
	defer process.Unlock()
	m.cluster = cluster
	return nil
}

// sharesCluster goes by the brokers' addresses until both members have been identified.
func (m *member) sharesCluster(other *member) bool {
	if m.cluster != "" && other.cluster != "" {
		return m.cluster == other.cluster
	}
	return slices.ContainsFunc(m.sink.config.Brokers, func(broker string) bool { return slices.Contains(other.sink.config.Brokers, broker) })
}

// leave removes the members of the sink's streams.
func (s *Sink) leave() {
	process.Lock()
	defer process.Unlock()
	for m := range process.members {
		if m.sink == s {
			delete(process.members, m)
		}
	}
}

// others returns the process's other streams in the same Kafka cluster. The caller holds the process's lock.
func (m *member) others() (others []*member) {
	for other := range process.members {
		if m.sharesCluster(other) && other.journal.partition != m.journal.partition {
			others = append(others, other)
		}
	}
	return others
}

// transactionalID is empty if the stream does without transactions.
func (m *member) transactionalID() string {
	if m.sink.config.AtLeastOnce {
		return ""
	}
	return m.sink.config.transactionalID(m.journal.stream)
}

// addLease records a lease that is about to be bid for. It refuses one whose producer would fence another stream's.
func (m *member) addLease(l *lease, bid pipeline.Bid) error {
	process.Lock()
	defer process.Unlock()
	id := m.transactionalID()
	for _, other := range m.others() {
		if id != "" && len(other.leases) > 0 && other.transactionalID() == id {
			return &recovery.Fault{
				Cause:  recovery.Misconfigured,
				Err:    fmt.Errorf("the stream %s has the transactional id %s already, and two streams with one id abort each other's transactions", other.journal.stream, id),
				Remedy: "Give each sink a transactional_id of its own, or leave it out",
			}
		}
	}
	m.leases[l], m.partition = true, bid.Partition
	return nil
}

func (m *member) removeLease(l *lease) {
	process.Lock()
	defer process.Unlock()
	delete(m.leases, l)
}
