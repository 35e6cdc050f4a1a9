package servers

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"regexp"
	"strconv"
	"sync"
)

// peerNetwork carries the connections among a cluster's brokers and controllers, so that one broker can be cut off
// from the others while clients still reach it.
type peerNetwork struct {
	ctx    context.Context // ends at close
	cancel context.CancelFunc
	relays sync.WaitGroup

	mu       sync.Mutex
	isolated int // the id of the broker that is cut off, or 0
	open     map[*peerConnection]bool
}

// peerConnection is a connection from one broker to another, or to itself.
type peerConnection struct {
	from, to int
	end      context.CancelFunc
}

func newPeerNetwork() *peerNetwork {
	ctx, cancel := context.WithCancel(context.Background())
	return &peerNetwork{ctx: ctx, cancel: cancel, open: map[*peerConnection]bool{}}
}

// route returns the address at which the other brokers reach one of a broker's ports.
func (n *peerNetwork) route(broker, port int) (string, error) {
	listener, err := net.Listen("tcp", address(0))
	if err != nil {
		return "", err
	}
	context.AfterFunc(n.ctx, func() { _ = listener.Close() })
	n.relays.Go(func() {
		for n.ctx.Err() == nil {
			if caller, err := listener.Accept(); err == nil {
				n.relays.Go(func() { n.relay(caller, broker, port) })
			}
		}
	})
	return listener.Addr().String(), nil
}

func (n *peerNetwork) relay(caller net.Conn, broker, port int) {
	ctx, end := context.WithCancel(n.ctx)
	defer end()
	context.AfterFunc(ctx, func() { _ = caller.Close() })
	from, head, err := readCaller(caller)
	c := &peerConnection{from: from, to: broker, end: end}
	if err != nil || !n.admit(c) {
		return
	}
	defer n.forget(c)
	callee, err := new(net.Dialer).DialContext(ctx, "tcp", address(port))
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = callee.Close() })
	if _, err := callee.Write(head); err != nil {
		return
	}
	n.relays.Go(func() {
		defer end()
		_, _ = io.Copy(caller, callee)
	})
	_, _ = io.Copy(callee, caller)
}

var firstNumber = regexp.MustCompile(`\d+`)

// readCaller reads the header of a connection's first request, and returns it with the id of the broker that sent it.
// All brokers call from one address, but each of their client ids has the broker's id as its first number.
func readCaller(conn net.Conn) (broker int, head []byte, err error) {
	const atClientID = 14 // after the length, the key, the version, the correlation id and the client id's length
	head = make([]byte, atClientID)
	if _, err := io.ReadFull(conn, head); err != nil {
		return 0, nil, err
	}
	head = append(head, make([]byte, binary.BigEndian.Uint16(head[atClientID-2:]))...)
	if _, err := io.ReadFull(conn, head[atClientID:]); err != nil {
		return 0, nil, err
	}
	broker, err = strconv.Atoi(string(firstNumber.Find(head[atClientID:])))
	return broker, head, err
}

func (n *peerNetwork) admit(c *peerConnection) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if c.crosses(n.isolated) {
		return false
	}
	n.open[c] = true
	return true
}

func (n *peerNetwork) forget(c *peerConnection) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.open, c)
}

// crosses reports whether the connection is between the broker and another one.
func (c *peerConnection) crosses(broker int) bool { return (c.from == broker) != (c.to == broker) }

// isolate closes a broker's connections to and from the others, and each new one. With 0 it cuts no broker off.
func (n *peerNetwork) isolate(broker int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isolated = broker
	for c := range n.open {
		if c.crosses(broker) {
			c.end()
		}
	}
}

func (n *peerNetwork) close() {
	n.cancel()
	n.relays.Wait()
}

// IsolateLeader cuts the broker that leads a partition off from the other brokers and controllers, and waits until
// they have taken over all that it led and that has a copy. Clients still reach it, and it goes on answering as the
// leader. IsolateLeader returns that broker's plaintext address.
func (k *Kafka) IsolateLeader(ctx context.Context, topic string, partition int32) (string, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.isolated != nil {
		return "", errors.New("another broker is still cut off")
	}
	leader, err := k.replaceableLeader(ctx, topic, partition)
	if err != nil {
		return "", err
	}
	k.isolated = leader
	k.peers.isolate(leader.id)
	return address(leader.ports.plain), k.settle(ctx)
}

// Rejoin ends IsolateLeader, and waits until every partition has a leader and all its replicas are in sync.
func (k *Kafka) Rejoin(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.isolated = nil
	k.peers.isolate(0)
	return k.settle(ctx)
}
