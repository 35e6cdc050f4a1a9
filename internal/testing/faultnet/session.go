package faultnet

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	packetBytes = 64 << 10
	// packetsInFlight bounds what one direction holds back. Beyond it the
	// sender blocks, as it would on a full TCP window.
	packetsInFlight = 64
)

// messageReader appends the next message from r to buf.
type messageReader func(buf []byte, r *bufio.Reader) ([]byte, error)

// readBytes is the messageReader of a stream that is not parsed.
func readBytes(buf []byte, r *bufio.Reader) ([]byte, error) {
	if _, err := r.Peek(1); err != nil {
		return buf, err
	}
	return readExactly(buf, r, r.Buffered())
}

func readExactly(buf []byte, r *bufio.Reader, n int) ([]byte, error) {
	longer := append(buf, make([]byte, n)...) //nolint:gocritic // buf is returned as it was on failure
	if _, err := io.ReadFull(r, longer[len(buf):]); err != nil {
		return buf, err
	}
	return longer, nil
}

// packet is some bytes on their way, followed by the end of the stream if err
// is set.
type packet struct {
	data []byte
	err  error
	sent time.Time
}

// session is one client's connection and its counterpart to the server.
type session struct {
	link   *Link
	client net.Conn
	ctx    context.Context // ends when the session breaks
	cancel context.CancelFunc
	// silent is set once the session delivers nothing any more.
	silent atomic.Bool
}

func newSession(l *Link, client net.Conn) *session {
	ctx, cancel := context.WithCancel(l.ctx)
	return &session{link: l, client: client, ctx: ctx, cancel: cancel}
}

// reset breaks the session. The client's side is broken before it returns.
func (s *session) reset() {
	s.cancel()
	abort(s.client)
}

// abort closes conn with a TCP reset.
func abort(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

func (s *session) run(address string) {
	defer s.cancel()
	if !s.await(toServer, time.Time{}) {
		s.reset()
		return
	}
	server, err := new(net.Dialer).DialContext(s.ctx, "tcp", address)
	if err != nil {
		s.reset()
		return
	}
	keep := context.AfterFunc(s.ctx, func() { abort(server); abort(s.client) })
	requests, replies := s.link.newReaders()
	var directions sync.WaitGroup
	directions.Go(func() { s.forward(toServer, s.client, server, requests) })
	directions.Go(func() { s.forward(toClient, server, s.client, replies) })
	directions.Wait()
	keep()
	_ = server.Close()
	_ = s.client.Close()
}

// forward moves one direction. Reading runs ahead of delivery, so that a delay
// adds latency once and not once per packet.
func (s *session) forward(way direction, from, to net.Conn, read messageReader) {
	packets := make(chan packet, packetsInFlight)
	s.link.workers.Go(func() { s.collect(from, read, packets) })
	for {
		var p packet
		select {
		case p = <-packets:
		case <-s.ctx.Done():
			return
		}
		if !s.await(way, p.sent) {
			return
		}
		if way == toServer {
			s.link.silenceIfAwaited(s, p.data)
		}
		if _, err := to.Write(p.data); err != nil {
			// The other direction still has the peer's last bytes to deliver,
			// and then meets the same broken connection.
			return
		}
		if p.err != nil {
			s.finish(to, p.err)
			return
		}
	}
}

// finish passes on the way in which a stream ended.
func (s *session) finish(to net.Conn, err error) {
	if tcp, ok := to.(*net.TCPConn); ok && errors.Is(err, io.EOF) {
		_ = tcp.CloseWrite()
		return
	}
	s.reset()
}

func (s *session) collect(from net.Conn, read messageReader, packets chan<- packet) {
	r := bufio.NewReaderSize(from, packetBytes)
	for {
		var p packet
		for {
			p.data, p.err = read(p.data, r)
			if p.err != nil || r.Buffered() == 0 || len(p.data) >= packetBytes {
				break
			}
		}
		p.sent = time.Now()
		select {
		case packets <- p:
		case <-s.ctx.Done():
			return
		}
		if p.err != nil {
			return
		}
	}
}

// await waits until the network delivers what was sent at the given time. It
// reports false if the session broke first.
func (s *session) await(way direction, sent time.Time) bool {
	for {
		now := s.link.condition()
		if s.ctx.Err() != nil {
			return false
		}
		var due <-chan time.Time
		if !now.stalled && !s.silent.Load() {
			wait := time.Until(sent.Add(now.delay[way]))
			if wait <= 0 {
				return true
			}
			due = time.After(wait)
		}
		select {
		case <-due:
		case <-now.changed:
		case <-s.ctx.Done():
		}
	}
}
