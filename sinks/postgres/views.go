package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/view"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file connects the pipeline to the package view. views_deliver.go has what a span does about views.

var (
	_ pipeline.Viewer     = (*Sink)(nil)
	_ pipeline.ViewWriter = (*attempt)(nil)
)

// addView must come after the other targets have been added.
func (s *Sink) addView(spec viewplan.Spec) error {
	v, err := s.views.Add(spec)
	if err == nil && s.targets[v.Name] != nil {
		err = errViewNameTaken
	}
	if err != nil {
		return recovery.Classify(fmt.Errorf("the view %q: %w", v.Name, err), recovery.Misconfigured)
	}
	return nil
}

var errViewNameTaken = errors.New("a table or a projector has that name too")

func (s *Sink) view(name string) (*view.View, error) {
	if v := s.views.Find(name); v != nil {
		return v, s.invalid
	}
	return nil, &recovery.Fault{Cause: recovery.Misconfigured, Err: fmt.Errorf("this sink has no view %q", name)}
}

// Views implements pipeline.Viewer.
func (s *Sink) Views() (views []pipeline.View) {
	for _, v := range s.views.Views {
		views = append(views, v.View)
	}
	return views
}

// ViewStates implements pipeline.Viewer.
func (s *Sink) ViewStates(ctx context.Context) (states map[string]pipeline.ViewState, err error) {
	err = s.withSession(ctx, func(session *wire.Session) (err error) {
		states, err = view.States(ctx, session)
		return err
	})
	return states, err
}

// RefreshView implements pipeline.Viewer. It uses one of the pool's connections.
func (s *Sink) RefreshView(ctx context.Context, name string, interval time.Duration) error {
	var due bool
	err := s.withSession(ctx, func(session *wire.Session) (err error) {
		due, err = view.Due(ctx, session, name, interval)
		return err
	})
	if err != nil || !due {
		return err
	}
	return s.views.Refresh(ctx, name, interval)
}

func (s *Sink) fitView(ctx context.Context, v *view.View) (shape pipeline.Shape, err error) {
	ctx, cancel := context.WithTimeout(ctx, compileTimeout)
	defer cancel()
	err = s.withSession(ctx, func(session *wire.Session) (err error) {
		shape, err = s.views.Fit(ctx, session, v)
		return err
	})
	return shape, err
}

func (s *Sink) checkViews(ctx context.Context, c *pipeline.Checkup) {
	if len(s.views.Views) == 0 || s.invalid != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, compileTimeout)
	defer cancel()
	c.Failed(s.withSession(ctx, func(session *wire.Session) error { return s.views.Check(ctx, session, c) }))
}

// compileTimeout bounds a call that may compile all the views.
const compileTimeout = 5 * time.Minute

func (c *call) viewStep() view.Step {
	a := c.attempt
	a.tx.ExpectLongStatements()
	return view.Step{Set: c.sink.views, Session: c.session, Group: a.group, PauseIndexBuilds: a.pauseIndexBuilds}
}

// FillView implements pipeline.ViewWriter.
func (a *attempt) FillView(ctx context.Context, name string, force bool) (obstacle string, err error) {
	err = a.do(ctx, func(c *call) (err error) {
		obstacle, err = c.fillView(ctx, name, force)
		return err
	})
	return obstacle, err
}

func (c *call) fillView(ctx context.Context, name string, force bool) (obstacle string, err error) {
	v, err := c.sink.view(name)
	if err != nil {
		return "", err
	}
	obstacle, rejection := c.viewStep().Fill(ctx, v, force)
	if !view.IsRejection(rejection) {
		return obstacle, rejection
	}
	parked, err := c.parkBadDocuments(ctx, v)
	if err != nil || !parked {
		return "", cmp.Or(err, rejection)
	}
	return c.viewStep().Fill(ctx, v, force)
}

// CompareView implements pipeline.ViewWriter.
func (a *attempt) CompareView(ctx context.Context, walk pipeline.Walk) error {
	return a.do(ctx, func(c *call) error {
		v, err := a.sink.view(walk.Target)
		if err != nil {
			return err
		}
		result, err := c.viewStep().Compare(ctx, v)
		if err != nil {
			return err
		}
		var obstacle string
		if walk.Mode == pipeline.WalkRepair && !result.IsClean() {
			obstacle, err = c.fillView(ctx, v.Name, true)
		}
		if err != nil {
			return err
		}
		return a.tx.RecordResult(ctx, walk, result, obstacle != "")
	})
}

// StopView implements pipeline.ViewWriter.
func (a *attempt) StopView(ctx context.Context, name string) error {
	return a.do(ctx, func(c *call) error { return wire.InternalFault("stop the view "+name, c.viewStep().Stop(ctx, name)) })
}
