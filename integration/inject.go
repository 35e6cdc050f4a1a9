package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// strike is one fault on its way: a step, and the transaction that is held open for it.
type strike struct {
	*trial
	step
	*hold
	logged int // the journal's length when the transaction was held
}

// inject carries out one step, heals what it broke, and says what happened.
func (tr *trial) inject(ctx context.Context, next step) (did string, err error) {
	if next.fault == KillPrimary && tr.strayed {
		// A cursor outlives a step-down. It has to be opened again, on the primary, to feel the kill.
		if _, err := tr.inject(ctx, step{fault: CutMongoDB, after: 1}); err != nil {
			return "", err
		}
	}
	s := strike{trial: tr, step: next, hold: tr.gate.arm(ctx, next.after, tr.copy.chunk)}
	defer s.release()
	if err := tr.await(ctx, "changes to reach the projectors", closed(s.reached)); err != nil {
		return "", err
	}
	s.logged = tr.journal.len()
	did, err = map[Fault]func(context.Context) (string, error){
		CutMongoDB: s.cutLinks, CutPostgres: s.cutLinks, SlowMongoDB: s.slowLinks, SlowPostgres: s.slowLinks,
		LoseCommitReply: s.loseCommitReply, FreezeHolder: s.freezeHolder, RestartStream: s.restartStream,
		StepDown: s.stepDown, KillPrimary: s.killPrimary, FailGetMore: s.failGetMore, CrashPostgres: s.crashPostgres,
	}[next.fault](ctx)
	did = fmt.Sprintf("with %s inside the transaction of %s, %s", s.by.name, s.change, did)
	if causes := tr.journal.causes(s.by, s.logged); len(causes) > 0 {
		did += "; it reported " + strings.Join(causes, ", ")
	}
	return did, err
}

// felt lets the held transaction go on, and waits for the proof that the fault has hit the holder.
func (s strike) felt(ctx context.Context) error {
	s.release()
	return s.await(ctx, s.by.name+" to notice", func() bool { return s.journal.says(s.by, s.logged, logRecovering, logDeposed) })
}

// onLinks acts on each contender's link to the server that the fault is for.
func (s strike) onLinks(act func(*Link)) {
	for _, c := range s.contenders {
		if s.fault == CutMongoDB || s.fault == SlowMongoDB {
			act(c.mongodb)
		} else {
			act(c.postgres.Link)
		}
	}
}

func (s strike) cutLinks(ctx context.Context) (string, error) {
	defer s.onLinks((*Link).Heal)
	s.onLinks((*Link).Cut)
	err := s.felt(ctx)
	_ = sleep.For(ctx, s.lasts) // the fault is lifted either way
	return fmt.Sprintf("cut the links until %s after it noticed", s.lasts), err
}

func (s strike) slowLinks(ctx context.Context) (string, error) {
	defer s.onLinks((*Link).Heal)
	s.onLinks(func(l *Link) { l.Slow(s.delay) })
	before := s.gate.count()
	s.release()
	_ = sleep.For(ctx, s.lasts) // the fault is lifted either way
	late := s.gate.count()
	err := s.await(ctx, "a change to cross the slow link", func() bool { return s.gate.count() > late })
	return fmt.Sprintf("delayed the links by %s each way for %d changes", s.delay, s.gate.count()-before), err
}

func (s strike) loseCommitReply(ctx context.Context) (string, error) {
	lost := s.by.postgres.postgres.LoseInsertCommitReply() // the record's insert marks a transaction with changes
	s.release()
	if err := s.await(ctx, "a commit", closed(lost)); err != nil {
		return "", err
	}
	return "dropped the reply to a commit that took effect", s.felt(ctx)
}

func (s strike) freezeHolder(ctx context.Context) (string, error) {
	standby := s.rivalOf(s.by)
	s.by.mongodb.Stall()
	s.by.postgres.Stall()
	s.release()
	err := s.awaitCommit(ctx, standby)
	s.by.mongodb.Heal()
	s.by.postgres.Heal()
	if err == nil {
		err = s.await(ctx, s.by.name+" to learn that it was replaced", func() bool { return s.journal.says(s.by, s.logged, logDeposed) })
	}
	return fmt.Sprintf("stalled its links until %s had taken over and committed changes", standby.name), err
}

func (s strike) restartStream(ctx context.Context) (string, error) {
	for _, c := range s.contenders {
		c.cut() // or a stop would finish the work in flight, and leave every lane at one position
		c.stop()
	}
	s.release()
	s.stopContenders()
	err := s.startContenders(ctx, s.lanes)
	if err == nil {
		err = s.await(ctx, "the new number of lanes", func() bool {
			status, err := s.status(ctx)
			return err == nil && (status.Lanes == s.lanes || status.State == pipeline.StateCopying) // a copy goes on in one
		})
	}
	return fmt.Sprintf("stopped both processes and started two with lanes=%d", s.lanes), err
}

func (s strike) stepDown(ctx context.Context) (string, error) {
	defer s.load.election()()
	s.strayed = true
	return "made the primary step down", whole(ctx, s.MongoDB.stepDown)
}

func (s strike) killPrimary(ctx context.Context) (string, error) {
	defer s.load.election()()
	rs, ok := s.MongoDB.(*ReplicaSet)
	if !ok {
		return "", fmt.Errorf("a %T has no primary to kill", s.MongoDB)
	}
	s.strayed = false
	err := whole(ctx, rs.killPrimary)
	if err == nil {
		err = s.felt(ctx)
	}
	return "killed the primary and restarted it", errors.Join(err, whole(ctx, rs.restart))
}

func (s strike) failGetMore(ctx context.Context) (string, error) {
	fired, err := s.MongoDB.failNextGetMore(ctx, s.code)
	if err == nil {
		err = s.felt(ctx)
	}
	if err == nil {
		err = s.await(ctx, "a getMore to fail", closed(fired))
	}
	return fmt.Sprintf("failed a getMore with code %d", s.code), err
}

func (s strike) crashPostgres(ctx context.Context) (string, error) {
	err := whole(ctx, s.Postgres.crash)
	if err == nil {
		err = s.felt(ctx)
	}
	return "killed Postgres and restarted it", errors.Join(err, whole(ctx, s.Postgres.restart))
}

// whole runs a step on a server to its end even if the trial is aborted, since the server may be the
// test's own and have more to do.
func whole(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), faultLimit)
	defer cancel()
	return step(ctx)
}
