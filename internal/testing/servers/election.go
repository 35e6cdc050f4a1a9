package servers

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const (
	// stepDownSecs is how long a former primary stays out of elections if the
	// step-down is cancelled before it can be let back in.
	stepDownSecs = 10
	handOverSecs = 2
	// replicationWaitMillis bounds one attempt to replicate a note.
	replicationWaitMillis = 1000
)

type helloReply struct {
	Primary   bool `bson:"isWritablePrimary"`
	Secondary bool `bson:"secondary"`
	// Known is the member believed to be primary, even if it takes no writes yet.
	Known     string `bson:"primary"`
	LastWrite struct {
		OpTime struct {
			TS bson.Timestamp `bson:"ts"`
		} `bson:"opTime"`
	} `bson:"lastWrite"`
}

func (n *node) hello(ctx context.Context) (helloReply, error) {
	return runInto[helloReply](ctx, n, command("hello", 1, nil))
}

// writeNoop writes an oplog entry that no change stream shows.
func (n *node) writeNoop(ctx context.Context, data, writeConcern bson.M) error {
	writeConcern["wtimeout"] = replicationWaitMillis
	return n.run(ctx, command("appendOplogNote", 1, bson.M{"data": data, "writeConcern": writeConcern}))
}

func (rs *ReplicaSet) hasMajority() bool { return len(rs.live()) > len(rs.members)/2 }

// elect returns the primary. If there is none it has a member other than
// except stand at once, sparing the election timeout.
func (rs *ReplicaSet) elect(ctx context.Context, except *node) (*node, error) {
	if !rs.hasMajority() {
		return nil, fmt.Errorf("replica set %s has no primary, with %d of %d members running: restart the others first",
			rs.name, len(rs.live()), len(rs.members))
	}
	var primary *node
	turn := 0
	err := poll(ctx, "a primary of "+rs.name, func(ctx context.Context) error {
		var candidates []*node
		for _, member := range rs.live() {
			reply, err := member.hello(ctx)
			switch {
			case err != nil:
				return err
			case reply.Primary:
				primary = member
				return nil
			case reply.Known == member.addr():
				return fmt.Errorf("%s is elected but takes no writes yet", member.name)
			case reply.Secondary && member != except:
				candidates = append(candidates, member)
			}
		}
		if len(candidates) == 0 {
			return errors.New("no member can stand")
		}
		// The members stand in turn, because one that lags cannot win.
		candidate := candidates[turn%len(candidates)]
		turn++
		if err := candidate.run(ctx, command("replSetStepUp", 1, nil)); err != nil {
			return err
		}
		return fmt.Errorf("%s has only just been elected", candidate.name)
	})
	return primary, err
}

// settle waits until a write reaches every running member, and a majority read
// can see it. Any rollback is over by then.
func (rs *ReplicaSet) settle(ctx context.Context) error {
	return poll(ctx, "the members of "+rs.name+" to replicate", func(ctx context.Context) error {
		primary, err := rs.elect(ctx, nil)
		if err != nil {
			return permanentError{err}
		}
		live := rs.live()
		if err := primary.writeNoop(ctx, bson.M{"tidemark": "settle"}, bson.M{"w": len(live)}); err != nil {
			return err
		}
		for _, member := range live {
			if reply, err := member.hello(ctx); err != nil || !reply.Primary && !reply.Secondary {
				return errors.Join(fmt.Errorf("%s is not a secondary yet", member.name), err)
			}
		}
		return primary.writeNoop(ctx, bson.M{"tidemark": "settle"}, bson.M{"w": "majority"})
	})
}

// StepDown makes the primary step down and waits for the next: another member,
// or in a set of one the same member in a new term. It ends StopReplication.
func (rs *ReplicaSet) StepDown(ctx context.Context) error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	old, err := rs.elect(ctx, nil)
	if err != nil {
		return err
	}
	alone := len(rs.members) == 1
	// An orderly hand-over needs a secondary that can catch up.
	if alone || rs.replicationStopped ||
		old.run(ctx, command("replSetStepDown", stepDownSecs, bson.M{"secondaryCatchUpPeriodSecs": handOverSecs})) != nil {
		if err := old.run(ctx, command("replSetStepDown", stepDownSecs, bson.M{"force": true})); err != nil {
			return err
		}
	}
	if !alone {
		if _, err := rs.elect(ctx, old); err != nil {
			return err
		}
	}
	// This comes last, or else the winner would first fetch what the old primary alone has.
	if err := rs.endStoppedReplication(ctx); err != nil {
		return err
	}
	// The old primary has no need of this if its time ran out and it won again.
	err = poll(ctx, old.name+" to stand for election again", func(ctx context.Context) error {
		if reply, err := old.hello(ctx); err == nil && reply.Primary {
			return nil
		}
		return old.run(ctx, command("replSetFreeze", 0, nil))
	})
	if err != nil {
		return err
	}
	_, err = rs.elect(ctx, nil)
	return err
}

// KillPrimary kills the primary with SIGKILL and, if a majority is left, waits
// for the next. It ends StopReplication, so that the survivors go on without
// the writes that they missed.
func (rs *ReplicaSet) KillPrimary(ctx context.Context) error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	primary, err := rs.elect(ctx, nil)
	if err != nil {
		return err
	}
	if rs.replicationStopped {
		// Recovery cuts the oplog after the last journaled write, and so would
		// leave nothing to roll back. The fsync command does not move that point.
		if err := primary.writeNoop(ctx, bson.M{"tidemark": "journal"}, bson.M{"w": 1, "j": true}); err != nil {
			return err
		}
	}
	primary.close()
	if err := rs.releaseFetchers(ctx); err != nil || !rs.hasMajority() {
		return err
	}
	_, err = rs.elect(ctx, nil)
	return err
}

// Restart starts the killed members, if any, and waits until they have caught
// up. That ends StopReplication.
func (rs *ReplicaSet) Restart(ctx context.Context) error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	dead := slices.DeleteFunc(slices.Clone(rs.members), (*node).running)
	if len(dead) == 0 {
		return nil
	}
	if err := rs.releaseFetchers(ctx); err != nil {
		return err
	}
	if err := rs.open(ctx, dead); err != nil {
		return err
	}
	return rs.settle(ctx)
}
