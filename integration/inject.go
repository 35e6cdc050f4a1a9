package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// injection is one fault in progress.
type injection struct {
	run      *failoverRun
	step     step
	held     *heldTransaction
	reported int // the number of reports when the transaction was held
}

// inject carries out one step, heals what it broke, and says what happened.
func (run *failoverRun) inject(ctx context.Context, next step) (did string, err error) {
	if next.fault == KillPrimary && run.cursorOffPrimary {
		// A cursor outlives a step-down. It has to be opened again, on the primary, for the kill to affect it.
		if _, err := run.inject(ctx, step{fault: CutMongoDB, after: 1}); err != nil {
			return "", err
		}
	}
	if next.fault == ReadOnlyPostgres && run.standby == nil {
		run.standby, err = run.scenario.Postgres.startStandby(ctx)
		if err != nil {
			return "", err
		}
	}
	s := injection{run: run, step: next, held: run.gate.arm(ctx, next.after, run.copy.chunk)}
	defer s.held.release()
	if err := run.await(ctx, "changes to reach the projectors", closed(s.held.reached)); err != nil {
		return "", err
	}
	s.reported = run.reports.len()
	did, err = map[Fault]func(context.Context) (string, error){
		CutMongoDB: s.cutLinks, CutPostgres: s.cutLinks, SlowMongoDB: s.slowLinks, SlowPostgres: s.slowLinks,
		LoseCommitReply: s.loseCommitReply, FreezeHolder: s.freezeHolder, RestartStream: s.restartStream,
		StepDown: s.stepDown, KillPrimary: s.killPrimary, FailGetMore: s.failGetMore, CrashPostgres: s.crashPostgres,
		SilenceMongoDB: s.silenceLink, SilencePostgres: s.silenceLink, ReadOnlyPostgres: s.leadToStandby,
		OverloadMongoDB: s.overload, OverloadPostgres: s.overload,
	}[next.fault](ctx)
	did = fmt.Sprintf("with %s inside the transaction of %s, %s", s.held.by.name, s.held.change, did)
	if causes := run.reports.causes(s.held.by, s.reported); len(causes) > 0 {
		did += "; it reported " + strings.Join(causes, ", ")
	}
	return did, err
}

// awaitNoticed lets the held transaction go on, and waits for the proof that the fault has hit the holder.
func (s injection) awaitNoticed(ctx context.Context) error {
	s.held.release()
	return s.run.await(ctx, s.held.by.name+" to notice", func() bool { return s.run.reports.has(s.held.by, s.reported, reportFault, reportLeaseEnded) })
}

// onLinks acts on each runner's link to the server that the fault is for.
func (s injection) onLinks(act func(*Link)) {
	for _, c := range s.run.runners {
		if s.step.fault == CutMongoDB || s.step.fault == SlowMongoDB {
			act(c.mongodb)
		} else {
			act(c.postgres.Link)
		}
	}
}

func (s injection) cutLinks(ctx context.Context) (string, error) {
	defer s.onLinks((*Link).Heal)
	s.onLinks((*Link).Cut)
	err := s.awaitNoticed(ctx)
	_ = sleep.For(ctx, s.step.lasts) // the fault is lifted either way
	return fmt.Sprintf("cut the links until %s after it noticed", s.step.lasts), err
}

func (s injection) slowLinks(ctx context.Context) (string, error) {
	defer s.onLinks((*Link).Heal)
	s.onLinks(func(l *Link) { l.Slow(s.step.delay) })
	before := s.run.gate.count()
	s.held.release()
	_ = sleep.For(ctx, s.step.lasts) // the fault is lifted either way
	late := s.run.gate.count()
	err := s.run.await(ctx, "a change to cross the slow link", func() bool { return s.run.gate.count() > late })
	return fmt.Sprintf("delayed the links by %s each way for %d changes", s.step.delay, s.run.gate.count()-before), err
}

func (s injection) loseCommitReply(ctx context.Context) (string, error) {
	lost := s.held.by.postgres.postgres.LoseInsertCommitReply() // the record's insert marks a transaction with changes
	s.held.release()
	if err := s.run.await(ctx, "a commit", closed(lost)); err != nil {
		return "", err
	}
	return "dropped the reply to a commit that took effect", s.awaitNoticed(ctx)
}

func (s injection) freezeHolder(ctx context.Context) (string, error) {
	standby := s.run.otherRunner(s.held.by)
	s.held.by.mongodb.Stall()
	s.held.by.postgres.Stall()
	s.held.release()
	err := s.run.awaitCommit(ctx, standby)
	s.held.by.mongodb.Heal()
	s.held.by.postgres.Heal()
	if err == nil {
		err = s.run.await(ctx, s.held.by.name+" to learn that it was replaced", func() bool { return s.run.reports.has(s.held.by, s.reported, reportLeaseEnded) })
	}
	return fmt.Sprintf("stalled its links until %s had taken over and committed changes", standby.name), err
}

func (s injection) restartStream(ctx context.Context) (string, error) {
	for _, c := range s.run.runners {
		c.cut() // or a stop would finish the work in flight, and leave every lane at one position
		c.stop()
	}
	s.held.release()
	s.run.stopRunners()
	err := s.run.startRunners(ctx, s.step.lanes)
	if err == nil {
		err = s.run.await(ctx, "the new number of lanes", func() bool {
			status, err := s.run.status(ctx)
			return err == nil && (status.Lanes == s.step.lanes || status.State == pipeline.StateCopying) // a copy runs in one lane
		})
	}
	return fmt.Sprintf("stopped both processes and started two with lanes=%d", s.step.lanes), err
}

func (s injection) stepDown(ctx context.Context) (string, error) {
	defer s.run.workload.election()()
	s.run.cursorOffPrimary = true
	return "made the primary step down", runToEnd(ctx, s.run.scenario.MongoDB.stepDown)
}

func (s injection) killPrimary(ctx context.Context) (string, error) {
	defer s.run.workload.election()()
	rs, ok := s.run.scenario.MongoDB.(*ReplicaSet)
	if !ok {
		return "", fmt.Errorf("a %T has no primary to kill", s.run.scenario.MongoDB)
	}
	s.run.cursorOffPrimary = false
	err := runToEnd(ctx, rs.killPrimary)
	if err == nil {
		err = s.awaitNoticed(ctx)
	}
	return "killed the primary and restarted it", errors.Join(err, runToEnd(ctx, rs.restart))
}

func (s injection) failGetMore(ctx context.Context) (string, error) {
	fired, err := s.run.scenario.MongoDB.failNextGetMore(ctx, s.step.code)
	if err == nil {
		err = s.awaitNoticed(ctx)
	}
	if err == nil {
		err = s.run.await(ctx, "a getMore to fail", closed(fired))
	}
	return fmt.Sprintf("failed a getMore with code %d", s.step.code), err
}

func (s injection) crashPostgres(ctx context.Context) (string, error) {
	err := runToEnd(ctx, s.run.scenario.Postgres.crash)
	if err == nil {
		err = s.awaitNoticed(ctx)
	}
	return "killed Postgres and restarted it", errors.Join(err, runToEnd(ctx, s.run.scenario.Postgres.restart))
}

func (s injection) silenceLink(ctx context.Context) (string, error) {
	link := s.held.by.mongodb
	if s.step.fault == SilencePostgres {
		link = s.held.by.postgres.Link
	}
	defer link.Heal()
	link.Silence()
	s.held.release()
	now, err := clusterTime(ctx, s.run.databases.MongoDB)
	if err == nil {
		err = s.run.await(ctx, "the stream to go on without its silent connections", func() bool { return s.run.passed(ctx, now+1) })
	}
	return "silenced its connections until the stream had gone on", err
}

func (s injection) leadToStandby(ctx context.Context) (string, error) {
	defer s.onLinks((*Link).Heal)
	for _, c := range s.run.runners {
		c.postgres.LeadTo(s.run.standby)
	}
	err := s.awaitNoticed(ctx)
	_ = sleep.For(ctx, s.step.lasts) // the fault is lifted either way
	return fmt.Sprintf("led the links to a standby until %s after it noticed", s.step.lasts), err
}

func (s injection) overload(ctx context.Context) (string, error) {
	overload := s.run.scenario.Postgres.Overload
	if s.step.fault == OverloadMongoDB {
		defer s.run.workload.election()() // on a busy machine, a pause can last long enough to cause an election
		overload, s.run.cursorOffPrimary = s.run.scenario.MongoDB.Overload, true
	}
	end := overload()
	defer end()
	s.held.release()
	lasts := time.Second + s.step.lasts
	_ = sleep.For(ctx, lasts) // the fault is lifted either way
	return fmt.Sprintf("overloaded the server for %s", lasts), nil
}

// runToEnd finishes a step on a server even if the run is aborted, because the test may
// use that server again.
func runToEnd(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), faultLimit)
	defer cancel()
	return step(ctx)
}
