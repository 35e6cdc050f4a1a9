package kafkawire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/segmentio/kafka-go/compress"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// scripted is a cluster of the brokers 1 to 3 in memory, with the topic t, and a client of broker 1. It runs on the
// fake clock of package synctest. Its requests and replies are encoded by another Kafka client.
type scripted struct {
	*testing.T
	client *Client

	// mu guards the fields below, and is held while answer runs.
	mu    sync.Mutex
	views map[int32]view // what each reachable broker believes
	// answer may change the usual reply to a request, or say that there is none.
	answer func(exchange) outcome
	conns  int
}

// view is a broker's metadata. The leader has all of the topic's partitions, and is every coordinator too.
type view struct {
	brokers       []int32
	leader, epoch int32
}

// exchange is a request with the reply that it is about to get.
type exchange struct {
	broker      int32
	conn, bytes int
	request     kmsg.Request
	reply       kmsg.Response
}

type outcome int

const (
	replies outcome = iota
	staysSilent
	hangsUp
)

const scriptedPartitions = 8

var firstPartition = Partition{Topic: "t"}

func runScripted(t *testing.T, test func(*scripted)) {
	synctest.Test(t, func(t *testing.T) {
		all := view{brokers: []int32{1, 2, 3}, leader: 1, epoch: 4}
		s := &scripted{T: t, client: NewClient([]string{"127.0.0.1:1"}, nil, nil), views: map[int32]view{1: all, 2: all, 3: all}}
		s.client.dialContext = s.dial
		defer s.client.Close()
		test(s)
	})
}

func (s *scripted) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// locked runs f while no broker is answering.
func (s *scripted) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *scripted) script(answer func(exchange) outcome) { s.locked(func() { s.answer = answer }) }

func (s *scripted) dial(_ context.Context, _, addr string) (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for broker := range s.views {
		if addr == fmt.Sprint("127.0.0.1:", broker) {
			client, server := net.Pipe()
			s.conns++
			go s.serve(server, broker, s.conns)
			return client, nil
		}
	}
	return nil, errors.New("connection refused")
}

func (s *scripted) serve(conn net.Conn, broker int32, number int) {
	defer func() { _ = conn.Close() }()
	for {
		frame := make([]byte, 4)
		if _, err := io.ReadFull(conn, frame); err != nil {
			return
		}
		frame = make([]byte, be.Uint32(frame))
		if _, err := io.ReadFull(conn, frame); err != nil {
			return
		}
		id, request := s.decode(frame)
		e := exchange{broker: broker, conn: number, bytes: 4 + len(frame), request: request, reply: request.ResponseKind()}
		switch s.decide(e) {
		case hangsUp:
			return
		case replies:
			reply := be.AppendUint32(make([]byte, 4), uint32(id))
			if e.reply.IsFlexible() {
				reply = append(reply, 0) // no tags
			}
			reply = e.reply.AppendTo(reply)
			be.PutUint32(reply, uint32(len(reply)-4))
			_, _ = conn.Write(reply) // The next read notices a closed connection.
		}
	}
}

func (s *scripted) decode(frame []byte) (id int32, request kmsg.Request) {
	r := kbin.Reader{Src: frame}
	request = kmsg.RequestForKey(r.Int16())
	request.SetVersion(r.Int16())
	id = r.Int32()
	r.NullableString() // the client's id
	if request.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	if err := request.ReadFrom(r.Src); err != nil {
		s.Errorf("%T: %v", request, err)
	}
	return id, request
}

func (s *scripted) decide(e exchange) outcome {
	s.mu.Lock()
	defer s.mu.Unlock()
	v, reachable := s.views[e.broker]
	if !reachable {
		return hangsUp
	}
	fillUsualReply(e, v)
	if s.answer == nil {
		return replies
	}
	return s.answer(e)
}

// fillUsualReply answers as a healthy broker whose log is empty. A reply that it leaves as it is means success.
func fillUsualReply(e exchange, v view) {
	switch reply := e.reply.(type) {
	case *kmsg.ApiVersionsResponse:
		for key := range int16(40) {
			reply.ApiKeys = append(reply.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MaxVersion: 10})
		}
	case *kmsg.MetadataResponse:
		for _, id := range v.brokers {
			reply.Brokers = append(reply.Brokers, kmsg.MetadataResponseBroker{NodeID: id, Host: "127.0.0.1", Port: id})
		}
		reply.ControllerID = v.leader
		for _, asked := range e.request.(*kmsg.MetadataRequest).Topics {
			topic := kmsg.MetadataResponseTopic{Topic: asked.Topic, TopicID: [16]byte{1}}
			for i := range int32(scriptedPartitions) {
				topic.Partitions = append(topic.Partitions, kmsg.MetadataResponseTopicPartition{Partition: i, Leader: v.leader, LeaderEpoch: v.epoch})
			}
			reply.Topics = append(reply.Topics, topic)
		}
	case *kmsg.FindCoordinatorResponse:
		reply.Host, reply.Port = "127.0.0.1", v.leader
	case *kmsg.DescribeConfigsResponse:
		reply.Resources = make([]kmsg.DescribeConfigsResponseResource, 1)
	case *kmsg.FetchResponse:
		reply.Topics = []kmsg.FetchResponseTopic{{Topic: "t", Partitions: make([]kmsg.FetchResponseTopicPartition, 1)}}
	case *kmsg.ListOffsetsResponse: // The end tells which broker has answered.
		reply.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: "t", Partitions: []kmsg.ListOffsetsResponseTopicPartition{{Offset: int64(e.broker)}}}}
	case *kmsg.ProduceResponse:
		reply.Topics = []kmsg.ProduceResponseTopic{{Topic: "t"}}
		for _, p := range e.request.(*kmsg.ProduceRequest).Topics[0].Partitions {
			reply.Topics[0].Partitions = append(reply.Topics[0].Partitions, kmsg.ProduceResponseTopicPartition{Partition: p.Partition})
		}
	}
}

// wantLeader checks which broker the client takes for the leader.
func (s *scripted) wantLeader(want int64) {
	s.Helper()
	if got, err := s.client.End(s.Context(), firstPartition); got != want || err != nil {
		s.Fatalf("broker %d has answered (%v), want %d", got, err, want)
	}
}

func (s *scripted) producer() *Producer {
	p := s.client.NewProducer("id")
	s.must(p.Init(s.Context(), time.Minute, func() error { return nil }))
	return p
}

// batches returns that many records of that size for each of the first partitions, as the sink would buffer them.
func (s *scripted) batches(partitions, records, size int) []*Batch {
	s.Helper()
	topic, err := s.client.Describe(s.Context(), "t")
	s.must(err)
	buffer := NewBuffer(compress.None)
	buffer.FitRequests(s.client.RequestLimit())
	for i := range partitions * records {
		s.must(buffer.Add(topic, int32(i%partitions), Record{Value: make([]byte, size)}, i))
	}
	batches, err := buffer.Take()
	s.must(err)
	return batches
}
