package faultnet

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	kafkaLengthBytes = 4
	kafkaMaxBytes    = 256 << 20 // less than a TLS greeting, read as a length
)

var errNotKafka = errors.New("the peer does not speak the Kafka protocol in plaintext")

// KafkaLink is a Link to the brokers of one cluster. It has no URL.
type KafkaLink struct {
	*Link
	brokers []string

	mu       sync.Mutex
	losses   []chan struct{}
	requests map[kmsg.Key]int
}

// NewKafka opens a link to plaintext brokers, given as host:port.
//
// A client connects to the brokers that replies name, whichever it was given. So
// each broker gets a port of the link, and replies are rewritten to name those.
func NewKafka(brokers []string) (*KafkaLink, error) {
	l := &KafkaLink{Link: newLink(), requests: map[kmsg.Key]int{}}
	l.newReaders = func() (requests, replies messageReader) {
		c := &kafkaConversation{link: l, pending: map[int32]kafkaRequest{}}
		return c.readRequest, c.readReply
	}
	for _, broker := range brokers {
		address, err := l.route(broker)
		if err != nil {
			l.Close()
			return nil, err
		}
		l.brokers = append(l.brokers, address)
	}
	return l, nil
}

// Brokers reach the cluster through the link, from any process on this machine.
func (l *KafkaLink) Brokers() []string { return slices.Clone(l.brokers) }

// LoseCommitReply lets the next EndTxn that commits succeed, drops its reply and
// breaks that connection. The channel is closed once the reply is dropped. Each
// call loses one reply.
func (l *KafkaLink) LoseCommitReply() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	lost := make(chan struct{})
	l.losses = append(l.losses, lost)
	return lost
}

// TakeRequests returns how many requests of each kind clients have sent since the last call.
func (l *KafkaLink) TakeRequests() map[kmsg.Key]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := l.requests
	l.requests = map[kmsg.Key]int{}
	return counts
}

func (l *KafkaLink) count(key kmsg.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests[key]++
}

func (l *KafkaLink) takeLoss() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.losses) == 0 {
		return false
	}
	close(l.losses[0])
	l.losses = l.losses[1:]
	return true
}

// reroute points every address in a reply at the link, and reports whether there
// was one.
func (l *KafkaLink) reroute(reply kmsg.Response) (changed bool, err error) {
	visit := func(host *string, port *int32) {
		if *host == "" || err != nil { // no host comes with an error code
			return
		}
		var address string
		address, err = l.route(net.JoinHostPort(*host, strconv.Itoa(int(*port))))
		if err == nil {
			own := netip.MustParseAddrPort(address)
			*host, *port, changed = own.Addr().String(), int32(own.Port()), true
		}
	}
	switch r := reply.(type) {
	case *kmsg.MetadataResponse:
		for i := range r.Brokers {
			visit(&r.Brokers[i].Host, &r.Brokers[i].Port)
		}
	case *kmsg.DescribeClusterResponse:
		for i := range r.Brokers {
			visit(&r.Brokers[i].Host, &r.Brokers[i].Port)
		}
	case *kmsg.FindCoordinatorResponse:
		visit(&r.Host, &r.Port)
		for i := range r.Coordinators {
			visit(&r.Coordinators[i].Host, &r.Coordinators[i].Port)
		}
	// These two name the new leader when a partition has moved.
	case *kmsg.ProduceResponse:
		for i := range r.Brokers {
			visit(&r.Brokers[i].Host, &r.Brokers[i].Port)
		}
	case *kmsg.FetchResponse:
		for i := range r.Brokers {
			visit(&r.Brokers[i].Host, &r.Brokers[i].Port)
		}
	}
	return changed, err
}

// kafkaConversation follows one connection. A reply says nothing of its own kind
// or version, so it can be read only with its request at hand.
type kafkaConversation struct {
	link *KafkaLink

	mu      sync.Mutex
	pending map[int32]kafkaRequest // by correlation id, those whose replies matter
}

type kafkaRequest struct {
	key     kmsg.Key
	version int16
}

// readFrame is the messageReader of either direction.
func readFrame(buf []byte, r *bufio.Reader) ([]byte, error) {
	header, err := r.Peek(kafkaLengthBytes)
	if err != nil {
		return buf, err
	}
	length := binary.BigEndian.Uint32(header)
	if length > kafkaMaxBytes {
		return buf, errNotKafka
	}
	return readExactly(buf, r, kafkaLengthBytes+int(length))
}

func (c *kafkaConversation) readRequest(buf []byte, r *bufio.Reader) ([]byte, error) {
	longer, err := readFrame(buf, r)
	if err != nil {
		return buf, err
	}
	frame := kbin.Reader{Src: longer[len(buf)+kafkaLengthBytes:]}
	request := kafkaRequest{key: kmsg.Key(frame.Int16()), version: frame.Int16()}
	id := frame.Int32()
	c.link.count(request.key)
	switch request.key {
	case kmsg.Metadata, kmsg.DescribeCluster, kmsg.FindCoordinator, kmsg.Produce, kmsg.Fetch:
	case kmsg.EndTxn:
		end := kmsg.EndTxnRequest{Version: request.version}
		frame.NullableString() // the client's id
		if end.IsFlexible() {
			kmsg.SkipTags(&frame)
		}
		if end.ReadFrom(frame.Src) != nil || !end.Commit {
			return longer, nil // a malformed request is the broker's to refuse
		}
	default:
		return longer, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending[id] = request
	return longer, nil
}

func (c *kafkaConversation) readReply(buf []byte, r *bufio.Reader) ([]byte, error) {
	longer, err := readFrame(buf, r)
	if err != nil {
		return buf, err
	}
	frame := kbin.Reader{Src: longer[len(buf)+kafkaLengthBytes:]}
	id := frame.Int32()
	c.mu.Lock()
	request, matters := c.pending[id]
	delete(c.pending, id)
	c.mu.Unlock()
	if !matters {
		return longer, nil
	}

	reply := request.key.Response()
	reply.SetVersion(request.version)
	if reply.IsFlexible() {
		kmsg.SkipTags(&frame)
	}
	if err := reply.ReadFrom(frame.Src); err != nil {
		return buf, fmt.Errorf("read a reply to %s: %w", request.key.Name(), err)
	}
	if end, ok := reply.(*kmsg.EndTxnResponse); ok && end.ErrorCode == 0 && c.link.takeLoss() {
		return buf, errCommitReplyLost
	}
	switch changed, err := c.link.reroute(reply); {
	case err != nil:
		return buf, err
	case !changed:
		return longer, nil
	}
	// Encoded apart, because reply still points into the bytes that it replaces.
	rewritten := slices.Concat(longer[:len(longer)-len(frame.Src)], reply.AppendTo(nil))
	binary.BigEndian.PutUint32(rewritten[len(buf):], uint32(len(rewritten)-len(buf)-kafkaLengthBytes))
	return rewritten, nil
}
