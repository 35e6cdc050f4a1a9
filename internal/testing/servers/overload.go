package servers

import (
	"context"
	"sync"
)

// overload starves the daemons of processor time until the returned function is called.
func overload(daemons ...*daemon) (end func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var starving sync.WaitGroup
	for _, d := range daemons {
		process := d.proc
		starving.Go(func() { process.Starve(ctx) })
	}
	return func() {
		cancel()
		starving.Wait()
	}
}

// Overload lets the server run for only a tenth of the time, until end is called.
func (p *Postgres) Overload() (end func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return overload(p.daemon)
}

// Overload lets each member run for only a tenth of the time, until end is called.
func (rs *ReplicaSet) Overload() (end func()) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	var daemons []*daemon
	for _, member := range rs.live() {
		daemons = append(daemons, member.daemon)
	}
	return overload(daemons...)
}

// Overload lets mongos run for only a tenth of the time, until end is called.
func (c *Cluster) Overload() (end func()) { return overload(c.mongos.daemon) }

// Overload lets each broker run for only a tenth of the time, until end is called.
func (k *Kafka) Overload() (end func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var daemons []*daemon
	for _, b := range k.live() {
		daemons = append(daemons, &b.daemon)
	}
	return overload(daemons...)
}
