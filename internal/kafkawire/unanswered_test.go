package kafkawire_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

// readFrame returns one request or reply, with its length.
func readFrame(conn net.Conn) ([]byte, error) {
	frame := make([]byte, 4)
	if _, err := io.ReadFull(conn, frame); err != nil {
		return nil, err
	}
	frame = append(frame, make([]byte, binary.BigEndian.Uint32(frame))...)
	_, err := io.ReadFull(conn, frame[4:])
	return frame, err
}

func roundTrip(conn net.Conn, request []byte) ([]byte, error) {
	if _, err := conn.Write(request); err != nil {
		return nil, err
	}
	return readFrame(conn)
}

// relayUntilProduce passes on a client's requests, and returns the first Produce without passing it on.
func relayUntilProduce(client, broker net.Conn) ([]byte, error) {
	for {
		request, err := readFrame(client)
		if err != nil || protocol.ApiKey(binary.BigEndian.Uint16(request[4:])) == protocol.Produce {
			return request, err
		}
		reply, err := roundTrip(broker, request)
		if err == nil {
			_, err = client.Write(reply)
		}
		if err != nil {
			return nil, err
		}
	}
}

// sendUnanswered makes a write fail while it is still on its way. The function that it returns lets the write arrive.
func (r *rig) sendUnanswered(p *kafkawire.Producer, value string) (arrive func()) {
	listener, err := new(net.ListenConfig).Listen(r.Context(), "tcp", "127.0.0.1:0")
	r.must(err)
	broker, err := new(net.Dialer).DialContext(r.Context(), "tcp", r.cluster.Brokers()[0])
	r.must(err)
	r.Cleanup(func() { _, _ = listener.Close(), broker.Close() })

	buffer := kafkawire.NewBuffer(r.codec)
	r.must(buffer.Add(r.topic, 0, kafkawire.Record{Key: []byte{}, Value: []byte(value), Headers: []format.Header{{Key: "h", Value: []byte("v")}}}, 0))
	batches, err := buffer.Take()
	r.must(err)
	r.client.SetLeader(r.topic.Name, listener.Addr().String())
	ctx, giveUp := context.WithCancel(r.Context())
	defer giveUp()
	sent := make(chan error, 1)
	go func() { sent <- p.Send(ctx, batches) }()
	client, err := listener.Accept()
	r.must(err)
	request, err := relayUntilProduce(client, broker)
	r.must(err)
	giveUp()
	if err := <-sent; err == nil {
		r.Fatal("a write that never reached the broker succeeded")
	}
	r.must(client.Close())
	return func() {
		_, err := roundTrip(broker, request)
		r.must(err)
	}
}

func unansweredWriteNeverCommits(r *rig) {
	ctx, p := r.Context(), r.init(r.client.NewProducer(r.topic.Name))
	var committed []string
	for _, afterInit := range []bool{false, true} {
		// A broker takes a late batch only in sequence, so the transaction begins with one that arrives.
		r.must(r.send(p, "aborted"))
		arrive := r.sendUnanswered(p, "late")
		r.must(p.Abort(ctx))
		if !p.Abandoned() {
			r.awaitNoOpenTransaction()
		}
		if !afterInit {
			arrive()
		}
		r.init(p)
		if afterInit {
			arrive()
		}
		committed = append(committed, fmt.Sprint("next ", afterInit))
		r.must(r.send(p, committed[len(committed)-1]))
		r.must(p.Commit(ctx))
		r.want(committed...)
	}
}

func (r *rig) awaitNoOpenTransaction() {
	integration.Eventually(r, "the marker", func() error {
		if _, extent := r.scan(0); extent.Stable < extent.End {
			return fmt.Errorf("the partition is at %+v", extent)
		}
		return nil
	})
}

func topicIDsTellTopicsApart(r *rig) {
	ctx := r.Context()
	wide, err := r.client.Ensure(ctx, kafkawire.TopicSpec{Name: r.topic.Name + "-wide", Partitions: 3})
	r.must(err)
	var ids kafkawire.TopicIDs
	r.must(r.client.AskTopicIDs(ctx, []string{wide.Name, "never-made", r.topic.Name}, func(answer kafkawire.TopicIDs) bool {
		ids = answer
		return false
	}))
	for _, topic := range []string{wide.Name, r.topic.Name} {
		identity, err := r.client.Identify(ctx, kafkawire.Partition{Topic: topic})
		r.must(err)
		if identity.ID == "" || ids[topic] != identity.ID || ids.Has(topic, "another") {
			r.Fatalf("the ids are %v, and %s has %q", ids, topic, identity.ID)
		}
	}
	exists, err := r.client.Exists(ctx, "never-made")
	r.must(err)
	if exists || ids.Has("never-made", "") {
		r.Fatalf("a missing topic exists: %t; the ids are %v", exists, ids)
	}
}
