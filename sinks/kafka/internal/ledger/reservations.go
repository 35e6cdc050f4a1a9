package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// registry holds the reservations of each stream of each Kafka sink that is open in this process. Kafka cannot say
// which streams write to a topic, so this is how one sink learns of another's streams.
var registry = struct {
	sync.Mutex
	streams map[*Reservations]bool
}{streams: map[*Reservations]bool{}}

// Routes says where a sink's projectors publish.
type Routes interface {
	// BridgePrefixes returns texts of which one begins each of the bridges' topics.
	BridgePrefixes() []string
	// Uses reports whether one of the projectors would publish along the route.
	Uses(Route) bool
	// SharesTopic reports whether the bridge that publishes along the route lets other collections into its topic.
	SharesTopic(Route) bool
}

// Reservations keeps one stream from using the topics or the transactional id of another stream in the same process.
type Reservations struct {
	topic *Topic

	// The registry's lock guards the other fields.
	clusterID   string // is empty until LoadClusterID has succeeded
	isPartition bool   // The stream reads one partition of a partitioned source.
	group       string // the name that pipeline.Run was given
	source      string // the id of the deployment that the stream reads, if the source knows it
	leases      map[*Lease]bool
	// reserved and checked hold each topic's collections, by format.FoldTopic. The topics in checked have only been through
	// Check, so they conflict with other checks and never with a running stream.
	reserved, checked topicCollections
}

// topicCollections holds the collections of topics, of which a topic has several only if routes share it.
type topicCollections map[string][]pipeline.Namespace

func (t topicCollections) add(route Route) {
	if theirs, _ := t.of(route); theirs != route.Namespace() {
		t[format.FoldTopic(route.Topic)] = append(t[format.FoldTopic(route.Topic)], route.Namespace())
	}
}

// of returns the route's collection if its topic has that, and otherwise the topic's first one.
func (t topicCollections) of(route Route) (_ pipeline.Namespace, found bool) {
	collections := t[format.FoldTopic(route.Topic)]
	if len(collections) == 0 {
		return pipeline.Namespace{}, false
	}
	return collections[max(0, slices.Index(collections, route.Namespace()))], true
}

func register(t *Topic) *Reservations {
	registry.Lock()
	defer registry.Unlock()
	r := &Reservations{topic: t, leases: map[*Lease]bool{}, reserved: topicCollections{}, checked: topicCollections{}}
	registry.streams[r] = true
	return r
}

// Close frees the stream's topics for the process's other streams.
func (t *Topic) Close() {
	registry.Lock()
	defer registry.Unlock()
	delete(registry.streams, t.Reservations)
}

// LoadClusterID asks Kafka for the cluster's id, unless that is known already.
func (r *Reservations) LoadClusterID(ctx context.Context) error {
	registry.Lock()
	known := r.clusterID != ""
	registry.Unlock()
	if known {
		return nil
	}
	id, err := r.topic.client.ClusterID(ctx)
	if err != nil {
		return err
	}
	registry.Lock()
	defer registry.Unlock()
	r.clusterID = id
	return nil
}

// SetSource records the stream's group, and which deployment it reads.
func (r *Reservations) SetSource(group, source string) {
	registry.Lock()
	defer registry.Unlock()
	r.group, r.source = group, source
}

// sameCluster compares the brokers' addresses until both streams know their cluster's id.
func (r *Reservations) sameCluster(other *Reservations) bool {
	if r.clusterID != "" && other.clusterID != "" {
		return r.clusterID == other.clusterID
	}
	return slices.ContainsFunc(r.topic.Cluster.Brokers, func(broker string) bool { return slices.Contains(other.topic.Cluster.Brokers, broker) })
}

// others returns the process's other streams in the same Kafka cluster. The caller holds the registry's lock.
func (r *Reservations) others() (others []*Reservations) {
	for other := range registry.streams {
		if r.sameCluster(other) && other.topic.Name != r.topic.Name {
			others = append(others, other)
		}
	}
	return others
}

// rivals returns those of the others that have a bridge whose prefix fits the topic.
func (r *Reservations) rivals(topic string) []*Reservations {
	fits := func(prefix string) bool { return strings.HasPrefix(format.FoldTopic(topic), format.FoldTopic(prefix)) }
	return slices.DeleteFunc(r.others(), func(other *Reservations) bool {
		return !slices.ContainsFunc(other.topic.Cluster.Routes.BridgePrefixes(), fits)
	})
}

// sharesWith reports whether another stream, such as another partition of the source, belongs to the same sink, and that
// sink shares the route's topic among its collections.
func (r *Reservations) sharesWith(other *Reservations, route Route) bool {
	return other.topic.Cluster == r.topic.Cluster && r.topic.Cluster.Routes.SharesTopic(route)
}

// addLease records a lease before its bid. It returns a fault if the lease's producer would fence another stream's.
func (r *Reservations) addLease(l *Lease, isPartition bool) error {
	registry.Lock()
	defer registry.Unlock()
	id := r.topic.TransactionalID
	for _, other := range r.others() {
		if id != "" && len(other.leases) > 0 && other.topic.TransactionalID == id {
			return &recovery.Fault{
				Cause:  recovery.Misconfigured,
				Err:    fmt.Errorf("the stream %s has the transactional id %s already, and two streams with one id abort each other's transactions", other.topic.stream, id),
				Remedy: "Give each sink a transactional_id of its own, or remove that setting",
			}
		}
	}
	r.leases[l], r.isPartition = true, isPartition
	return nil
}

func (r *Reservations) removeLease(l *Lease) {
	registry.Lock()
	defer registry.Unlock()
	delete(r.leases, l)
}

// Reserve gives the route's topic to the stream, unless another stream of the process has it. If two collections want
// one topic, the collection that was published first keeps it, whichever stream starts first.
func (r *Reservations) Reserve(ctx context.Context, route Route) error {
	if err := r.checkName(route); err != nil {
		return err
	}
	owned, err := r.compareOwners(ctx, route)
	if err != nil {
		return err
	}
	registry.Lock()
	defer registry.Unlock()
	for _, other := range r.others() {
		theirs, reserved := other.reserved.of(route)
		switch {
		case !reserved:
		case theirs != route.Namespace():
			if !owned && !r.sharesWith(other, route) {
				return errTopicTaken(route, other, theirs.String())
			}
		case r.source != other.source && r.source != "" && other.source != "":
			return errTopicTaken(route, other, theirs.String()+" of another deployment")
		case len(other.leases) > 0 && (!r.isPartition || !other.isPartition || r.group != other.group):
			// A stream may follow one that has stopped, as after a rename. The partitions of one source may share
			// a topic, because each has its own documents.
			return errPublishedTwice(route, other)
		}
	}
	r.reserved.add(route)
	return nil
}

// Check is a dry run of Reserve. It treats all streams that have been checked as if they ran at the same time.
func (r *Reservations) Check(ctx context.Context, route Route) error {
	if err := r.checkName(route); err != nil {
		return err
	}
	if _, err := r.compareOwners(ctx, route); err != nil {
		return err
	}
	registry.Lock()
	defer registry.Unlock()
	for _, other := range r.others() {
		switch theirs, checked := other.checked.of(route); {
		case !checked:
		case theirs == route.Namespace():
			return errPublishedTwice(route, other)
		case !r.sharesWith(other, route):
			return errTopicTaken(route, other, theirs.String())
		}
	}
	r.checked.add(route)
	return nil
}

// compareOwners returns a fault if another stream has published another collection to the route's topic before this
// stream did. Otherwise it reports whether this stream has stored the route's collection as the topic's owner.
func (r *Reservations) compareOwners(ctx context.Context, route Route) (owned bool, err error) {
	registry.Lock()
	rivals := slices.DeleteFunc(r.rivals(route.Topic), func(other *Reservations) bool {
		return (r.isPartition && other.topic.Cluster == r.topic.Cluster) || r.sharesWith(other, route)
	})
	registry.Unlock()
	if len(rivals) == 0 {
		return false, nil
	}
	ours, owned, err := r.topic.ownerOf(ctx, route.Topic)
	if err != nil {
		return false, err
	}
	owned = owned && ours.Route() == route
	for _, rival := range rivals {
		theirs, conflicts, err := rival.conflictingOwner(ctx, route)
		if ctx.Err() != nil {
			return false, context.Cause(ctx)
		}
		// A rival whose checkpoint topic cannot be read cannot run, and must not hold this stream back.
		if err == nil && conflicts && (!owned || !ours.at.Before(theirs.at)) {
			return false, errTopicTaken(route, rival, theirs.Route().Namespace().String())
		}
	}
	return owned, nil
}

// conflictingOwner reports whether this stream has published another collection to the route's topic, and still would.
func (r *Reservations) conflictingOwner(ctx context.Context, route Route) (owner ownerRecord, conflicts bool, err error) {
	owner, found, err := r.topic.ownerOf(ctx, route.Topic)
	return owner, found && owner.Route().Namespace() != route.Namespace() && r.topic.Cluster.Routes.Uses(owner.Route()), err
}

// Shared reports whether another stream of the process has published another collection to the route's topic, and
// still selects that collection. Reserve stops one of the two streams, but the records of both stay in the topic.
func (r *Reservations) Shared(ctx context.Context, route Route) (bool, error) {
	registry.Lock()
	rivals := r.rivals(route.Topic)
	reserved := slices.ContainsFunc(rivals, func(other *Reservations) bool {
		theirs, ok := other.reserved.of(route)
		return ok && theirs != route.Namespace()
	})
	registry.Unlock()
	if reserved { // That stream's owner record may be too new to be in its cache.
		return true, nil
	}
	for _, rival := range rivals {
		_, conflicts, err := rival.conflictingOwner(ctx, route)
		if _, rejected := errors.AsType[*kafkawire.Error](err); rejected || errors.Is(err, checkpoint.ErrFormat) {
			continue // That stream cannot run, and must not hold this one back.
		}
		if err != nil || conflicts {
			return conflicts, err
		}
	}
	return false, nil
}

const separateTopics = "Give one of the two sinks another topic_prefix or a route with another topic, or exclude the collection from this one with exclude_collections"

func errTopicTaken(route Route, first *Reservations, collection string) error {
	return &recovery.Fault{
		Cause: recovery.DestinationTaken, Remedy: separateTopics,
		Err: fmt.Errorf("%s would go to the topic %s, but the stream %s has that name for %s", route.Namespace(), route.Topic, first.topic.stream, collection),
	}
}

func errPublishedTwice(route Route, first *Reservations) error {
	return &recovery.Fault{
		Cause: recovery.DestinationTaken, Remedy: separateTopics,
		Err: fmt.Errorf("the stream %s publishes %s to the topic %s already, so each change would be there twice", first.topic.stream, route.Namespace(), route.Topic),
	}
}
