package servers

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

const (
	stopFetching = "stopReplProducer"
	// paddingBytes is a tenth of the small oplog. The server cuts the oplog only
	// while writes keep coming, so a steady trickle works where a burst does not.
	paddingBytes = 100 << 10
)

// StopReplication keeps new writes on the primary alone. Writes with w:1
// succeed and are rolled back after KillPrimary or StepDown; writes that ask
// for a majority, as they do by default, wait.
func (rs *ReplicaSet) StopReplication(ctx context.Context) error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if len(rs.members) == 1 {
		return errors.New("a replica set of one member has no replication to stop: start it with three")
	}
	if rs.replicationStopped {
		return nil
	}
	// This makes sure that only later writes can be rolled back.
	if err := rs.settle(ctx); err != nil {
		return err
	}
	primary, err := rs.elect(ctx, nil)
	if err != nil {
		return err
	}
	rs.replicationStopped = true
	var points []failPoint
	for _, member := range rs.live() {
		if member == primary {
			continue
		}
		point, err := setFailPoint(ctx, member, stopFetching, "alwaysOn", nil)
		if err != nil {
			return err
		}
		points = append(points, point)
	}
	// A secondary notices only when its next batch arrives.
	if err := primary.writeNoop(ctx, bson.M{"tidemark": "stop replication"}, bson.M{"w": 1}); err != nil {
		return err
	}
	return poll(ctx, "replication to stop", func(ctx context.Context) error {
		for _, point := range points {
			if hit, err := point.hit(ctx); !hit {
				return errors.Join(fmt.Errorf("%s still fetches", point.node.name), err)
			}
		}
		return nil
	})
}

// ResumeReplication ends StopReplication and waits for the secondaries to catch
// up. It does nothing if replication is running.
func (rs *ReplicaSet) ResumeReplication(ctx context.Context) error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.endStoppedReplication(ctx)
}

func (rs *ReplicaSet) endStoppedReplication(ctx context.Context) error {
	if !rs.replicationStopped {
		return nil
	}
	if err := rs.releaseFetchers(ctx); err != nil {
		return err
	}
	return rs.settle(ctx)
}

func (rs *ReplicaSet) releaseFetchers(ctx context.Context) error {
	if !rs.replicationStopped {
		return nil
	}
	for _, member := range rs.live() {
		if _, err := (failPoint{node: member, name: stopFetching}).clear(ctx); err != nil {
			return err
		}
	}
	rs.replicationStopped = false
	return nil
}

// WrapOplog writes until no running member's oplog holds an entry from before
// the call. No change stream shows those writes.
func (rs *ReplicaSet) WrapOplog(ctx context.Context) error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if !rs.smallOplog {
		return errors.New("only a small oplog can be wrapped: start the server with SmallOplog")
	}
	if rs.replicationStopped {
		return errors.New("the oplog keeps what a majority lacks: resume replication before wrapping it")
	}
	primary, err := rs.elect(ctx, nil)
	if err != nil {
		return err
	}
	// A resume token can stand one increment past the last write, so the wrap
	// has to pass an entry later than that write.
	if err := primary.writeNoop(ctx, bson.M{"tidemark": "wrap"}, bson.M{"w": 1}); err != nil {
		return err
	}
	start, err := primary.hello(ctx)
	if err != nil {
		return err
	}
	padding := bson.M{"padding": make([]byte, paddingBytes)}
	return poll(ctx, "the oplog of "+rs.name+" to wrap", func(ctx context.Context) error {
		// Waiting for every member keeps a secondary from falling off the oplog.
		live := rs.live()
		if err := primary.writeNoop(ctx, padding, bson.M{"w": len(live)}); err != nil {
			return err
		}
		for _, member := range live {
			oldest, err := member.oldestOplogEntry(ctx)
			if err != nil {
				return err
			}
			if !oldest.After(start.LastWrite.OpTime.TS) {
				return fmt.Errorf("the oplog of %s still starts at %v", member.name, oldest)
			}
		}
		return nil
	})
}

func (n *node) oldestOplogEntry(ctx context.Context) (bson.Timestamp, error) {
	var entry struct {
		TS bson.Timestamp `bson:"ts"`
	}
	first := options.FindOne().SetSort(bson.M{"$natural": 1}).SetProjection(bson.M{"ts": 1})
	err := n.client.Database("local").Collection("oplog.rs").FindOne(ctx, bson.M{}, first).Decode(&entry)
	return entry.TS, err
}
