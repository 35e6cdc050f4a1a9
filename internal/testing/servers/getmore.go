package servers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

// FailNextGetMore makes the server answer one getMore of a change stream with
// an error that has the given code and exactly the given labels. The channel is
// closed once it has done so.
//
// The server can single out a getMore only by namespace, so the fault is aimed
// at the namespace of the most recently read stream; if none is open, at the
// first one seen later. Replication and other namespaces are safe, but a cursor
// on the very collection that a collection stream watches can take the fault.
// A getMore that is already waiting is not affected. Faults queue up in order.
func (rs *ReplicaSet) FailNextGetMore(ctx context.Context, code int, labels ...string) (<-chan struct{}, error) {
	return rs.getMores.add(ctx, code, labels)
}

// aimedHeadStart is longer than a live stream waits in one getMore.
const aimedHeadStart = 2 * time.Second

// getMoreFaults keeps the first of its faults aimed at a change stream, which
// may open late or move to another member.
type getMoreFaults struct {
	mu    *sync.Mutex // the server's, so that no node changes underneath
	nodes func() []*node

	ctx      context.Context // ends at close
	cancel   context.CancelFunc
	tracking sync.WaitGroup

	queue []getMoreFault
	aimed *aim
}

type getMoreFault struct {
	code   int
	labels []string
	fired  chan struct{}
}

type aim struct {
	target streamTarget
	point  failPoint
}

type streamTarget struct {
	node      *node
	proc      *supervise.Process // a restart clears fail points
	namespace string
}

func newGetMoreFaults(mu *sync.Mutex, nodes func() []*node) *getMoreFaults {
	ctx, cancel := context.WithCancel(context.Background())
	return &getMoreFaults{mu: mu, nodes: nodes, ctx: ctx, cancel: cancel}
}

func (g *getMoreFaults) close() {
	g.cancel()
	g.tracking.Wait()
}

func (g *getMoreFaults) add(ctx context.Context, code int, labels []string) (<-chan struct{}, error) {
	if code <= 0 {
		return nil, fmt.Errorf("a MongoDB error code is positive, not %d", code)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	fault := getMoreFault{code: code, labels: append([]string{}, labels...), fired: make(chan struct{})}
	idle := len(g.queue) == 0
	g.queue = append(g.queue, fault)
	if err := g.advance(ctx); err != nil && idle {
		g.queue, g.aimed = nil, nil
		return nil, fmt.Errorf("aim a fault at a change stream: %w", err)
	}
	if idle {
		g.tracking.Go(g.track)
	}
	return fault.fired, nil
}

func (g *getMoreFaults) track() {
	for pending := true; pending; {
		if sleep.For(g.ctx, pollInterval) != nil {
			return
		}
		g.mu.Lock()
		_ = g.advance(g.ctx) // fails while a member changes state; the next round tries again
		pending = len(g.queue) > 0
		g.mu.Unlock()
	}
}

// advance retires the first fault if it has fired, and aims whichever is first.
func (g *getMoreFaults) advance(ctx context.Context) error {
	target, err := g.findStream(ctx)
	if err != nil {
		return err
	}
	if g.aimed != nil {
		if err := g.review(ctx, target); err != nil {
			return err
		}
	}
	if g.aimed != nil || len(g.queue) == 0 || target.node == nil {
		return nil
	}
	point, err := setFailPoint(ctx, target.node, "failCommand", bson.M{"times": 1}, bson.M{
		"failCommands": []string{"getMore"}, "namespace": target.namespace,
		"errorCode": g.queue[0].code, "errorLabels": g.queue[0].labels,
	})
	if err == nil {
		g.aimed = &aim{target: target, point: point}
	}
	return err
}

// review drops the aim if the fault has fired or the stream is now elsewhere.
func (g *getMoreFaults) review(ctx context.Context, stream streamTarget) error {
	if g.aimed.target.proc.Exited() {
		g.aimed = nil
		return nil
	}
	moved := stream.node != nil && stream != g.aimed.target
	check := g.aimed.point.hit
	if moved {
		check = g.aimed.point.clear
	}
	hit, err := check(ctx)
	if err != nil {
		return err
	}
	if hit {
		close(g.queue[0].fired)
		g.queue = g.queue[1:]
	}
	if hit || moved {
		g.aimed = nil
	}
	return nil
}

// findStream returns the change stream that was read last, or the zero value.
// Older ones may be the remains of a killed client. The stream that is aimed at
// gets a head start, or with two live ones the aim would always leave a stream
// just before its next getMore.
func (g *getMoreFaults) findStream(ctx context.Context) (streamTarget, error) {
	var target streamTarget
	var newest time.Time
	var failures []error
	nodes := g.nodes()
	for _, n := range nodes {
		streams, err := n.changeStreams(ctx)
		if err != nil {
			failures = append(failures, err) // such as a member that is rolling back
		}
		for _, s := range streams {
			candidate := streamTarget{node: n, proc: n.proc, namespace: s.namespace()}
			if g.aimed != nil && candidate == g.aimed.target {
				s.LastRead = s.LastRead.Add(aimedHeadStart)
			}
			if target.node == nil || s.LastRead.After(newest) {
				target, newest = candidate, s.LastRead
			}
		}
	}
	if len(failures) == len(nodes) {
		return target, errors.Join(failures...)
	}
	return target, nil
}
