// Package faultnet is a loopback TCP proxy that can cut, stall, silence and slow
// the connections to a MongoDB, Postgres or Kafka server.
package faultnet

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

type direction int

const (
	toServer direction = iota
	toClient
)

// condition is the state of the network.
type condition struct {
	cut, stalled bool
	delay        [2]time.Duration // by direction
	// changed is closed when another condition replaces this one.
	changed chan struct{}
}

// Link carries connections to one server, or to the members of one cluster.
// Its methods may be called concurrently. Of Cut, Stall, Slow and Heal, the
// last one called is in force.
type Link struct {
	url string
	// newReaders gives each connection its readers of the two directions.
	newReaders func() (requests, replies messageReader)

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu        sync.Mutex
	now       condition
	listeners map[string]net.Listener // by the server's address
	sessions  map[*session]struct{}
	// silences wait for the requests that set them off.
	silences []pendingSilence
	// detour, if set, is the address that new connections lead to in place of their server's.
	detour string
	// rewrite, if set, changes the documents that a MongoDB server replies with.
	rewrite func(bson.Raw) bson.Raw
}

func newLink() *Link {
	ctx, cancel := context.WithCancel(context.Background())
	return &Link{
		ctx: ctx, cancel: cancel,
		now:       condition{changed: make(chan struct{})},
		listeners: map[string]net.Listener{},
		sessions:  map[*session]struct{}{},
	}
}

// URL reaches the server through the link, from any process on this machine.
func (l *Link) URL() string { return l.url }

// Cut resets every connection, and each new one as it arrives. The link keeps
// its ports, so that nothing else can take them before Heal.
func (l *Link) Cut() { l.set(condition{cut: true}) }

// Stall holds back all bytes in both directions, and also the news that a side
// has closed. Connections stay open and new ones are accepted, as by a frozen peer.
func (l *Link) Stall() { l.set(condition{stalled: true}) }

// Slow delays all bytes by d in each direction.
func (l *Link) Slow(d time.Duration) { l.set(condition{delay: [2]time.Duration{d, d}}) }

// SlowRoundTrip is Slow for a delay that the two directions share. The way to the
// server gets whole milliseconds, because an idle process rounds a wait up to those.
func (l *Link) SlowRoundTrip(d time.Duration) {
	out := (d / 2).Truncate(time.Millisecond)
	l.set(condition{delay: [2]time.Duration{toServer: out, toClient: d - out}})
}

// Heal ends every fault. It delivers what Stall or Slow held back, and resets the silent connections.
func (l *Link) Heal() {
	l.set(condition{})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.silences, l.detour = nil, ""
	for s := range l.sessions {
		if s.silent.Load() {
			s.reset()
		}
	}
}

// Detour resets every connection, and leads new ones to another address until Heal.
// Those that were made in the meantime stay where they are.
func (l *Link) Detour(address string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.detour = address
	for s := range l.sessions {
		s.reset()
	}
}

func (l *Link) set(next condition) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if next.cut {
		for s := range l.sessions {
			s.reset()
		}
	}
	close(l.now.changed)
	next.changed = make(chan struct{})
	l.now = next
}

func (l *Link) condition() condition {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.now
}

// Close resets every connection and frees the link's ports.
func (l *Link) Close() {
	l.cancel()
	l.mu.Lock()
	for _, listener := range l.listeners {
		_ = listener.Close()
	}
	l.mu.Unlock()
	l.Cut()
	l.workers.Wait()
}

// route returns the loopback address that leads to server, opening it if need be.
func (l *Link) route(server string) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return "", net.ErrClosed
	}
	listener, ok := l.listeners[server]
	if !ok {
		var err error
		listener, err = net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", fmt.Errorf("open a link: %w", err)
		}
		l.listeners[server] = listener
		l.workers.Go(func() { l.accept(listener, server) })
	}
	return listener.Addr().String(), nil
}

func (l *Link) accept(listener net.Listener, server string) {
	// Accept also fails when the process is short of descriptors for a moment.
	const retryAfter = 10 * time.Millisecond
	for l.ctx.Err() == nil {
		client, err := listener.Accept()
		if err != nil {
			_ = sleep.For(l.ctx, retryAfter) // the loop notices
			continue
		}
		l.workers.Go(func() { l.serve(client, server) })
	}
}

func (l *Link) serve(client net.Conn, server string) {
	s := newSession(l, client)
	l.mu.Lock()
	cut, server := l.now.cut, cmp.Or(l.detour, server)
	l.sessions[s] = struct{}{}
	l.mu.Unlock()
	if cut {
		s.reset()
	} else {
		s.run(server)
	}
	l.mu.Lock()
	delete(l.sessions, s)
	l.mu.Unlock()
}
