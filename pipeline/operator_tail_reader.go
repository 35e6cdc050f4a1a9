package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// tailReader follows one feed for Tail. It keeps its checkpoint in memory, and reopens the source there after a fault.
type tailReader struct {
	name    string
	log     *slog.Logger
	targets plan.Targets
	feed    Feed
	preview PreviewFunc
	// mark follows the last span that has been shown. It is zero for a partition that is read from its beginning.
	mark checkpoint.Checkpoint
	// opened says that a cursor has been open, and warning is that of the last span.
	opened  bool
	warning string
}

func (t *tail) newReader(name string, request Request) (_ *tailReader, err error) {
	s := t.stream
	r := &tailReader{name: name, log: s.log, targets: t.targets, preview: s.previewDocuments}
	r.feed, err = s.source.Feed(request)
	if previewer, ok := s.sink.(Previewer); ok && err == nil {
		r.preview, err = previewer.NewPreview(Bid{Stream: name, Group: s.name, Partition: name != s.name, Logger: s.log})
	}
	if err != nil {
		return nil, recovery.Classify(err, recovery.Misconfigured)
	}
	return r, nil
}

// previewDocuments is the PreviewFunc of a sink that is not a Previewer. It cannot know how the sink hides fields, so it
// shows no document of a collection that has hidden ones.
func (s *stream) previewDocuments(_ context.Context, e *Event) (previews []Preview, _ error) {
	for _, t := range s.targets.WithoutViews().Selecting(e.Match) {
		p := Preview{Target: t.Name, Note: "the document is not shown, because the sink hides some of its fields"}
		hides := slices.ContainsFunc(s.needs[t.Name], func(n Need) bool {
			return slices.ContainsFunc(n.Exclusions, func(x Exclusion) bool { return x.Matches(e.Namespace, e.Match) })
		})
		if !hides {
			p = PreviewDocument(t.Name, e)
		}
		previews = append(previews, p)
	}
	return previews, nil
}

// PreviewDocument returns the Preview of a target that is given the event's document as it is.
func PreviewDocument(target string, e *Event) Preview {
	p := Preview{Target: target}
	if len(e.After()) == 0 {
		return p
	}
	document, _, err := bsonjson.AppendDocument(nil, e.After(), bsonjson.Relaxed)
	if err != nil {
		p.Note = "the document cannot be shown as JSON"
		return p
	}
	p.Document = document
	return p
}

// run sends previews until ctx ends, or until a fault that reopening the source cannot cure.
func (r *tailReader) run(ctx context.Context, previews chan<- Preview) error {
	retry := sleep.NewBackOff()
	for reopens := 0; ; {
		from := r.mark.Position
		err := r.readCursor(ctx, previews)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if r.mark.Position != from {
			reopens = 0
			retry.Reset()
		}
		if errors.Is(err, ErrReopen) && reopens < maxReopens {
			reopens++
			continue
		}
		fault := recovery.Classify(err, recovery.SourceFailed)
		switch {
		case fault.Cause == recovery.Misconfigured, fault.Cause == recovery.Unwatchable, fault.Cause == recovery.SourceRefused && !r.opened:
			return fmt.Errorf("stream %s: %w", r.name, fault)
		case recovery.Decide(fault, recovery.Policy{}) == recovery.Halt: // the usual advice would move the stream itself
			return fmt.Errorf("stream %s: the tail cannot go on: %w", r.name,
				&recovery.Fault{Cause: fault.Cause, Err: fault.Err, Remedy: "Start it again to see the changes from now on"})
		}
		wait := retry.NextBackOff()
		r.log.Warn("the tail will go on where it was", "cause", fault.Cause, "retry_in", wait.Round(time.Millisecond), "error", fault.Err)
		if err := sleep.For(ctx, wait); err != nil {
			return err
		}
	}
}

// readCursor opens the source at the mark, and reads it until an error.
func (r *tailReader) readCursor(ctx context.Context, previews chan<- Preview) error {
	reader, err := r.open(ctx)
	if err != nil {
		return err
	}
	defer closeReader(ctx, reader)
	for {
		span, err := reader.Next(ctx)
		if err != nil {
			return err
		}
		if span.Warning != "" && span.Warning != r.warning {
			r.log.Warn(span.Warning)
		}
		r.opened, r.warning = true, span.Warning
		for i := range span.Events {
			for _, p := range r.previewsOf(ctx, &span.Events[i]) {
				select {
				case previews <- p:
				case <-ctx.Done():
					return context.Cause(ctx)
				}
			}
		}
		if span.Checkpoint.Position.After(r.mark.Position) {
			r.mark = span.Checkpoint
		}
	}
}

func (r *tailReader) open(ctx context.Context) (Reader, error) {
	if r.mark.Position.IsZero() {
		first, err := r.feed.Start(ctx)
		if err != nil {
			return nil, err
		}
		r.mark = first
	}
	facts, err := r.feed.Inspect(ctx, r.mark)
	if err != nil {
		return nil, err
	}
	intent, err := recovery.Resume(r.mark, facts)
	if err != nil {
		return nil, err
	}
	return r.feed.Reader(intent)
}

// closeReader frees a reader's cursor, even if ctx has ended.
func closeReader(ctx context.Context, reader Reader) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	reader.Close(ctx)
}

// previewsOf returns an event's previews for the chosen targets. An event that fails is shown with its problem, and never
// read again, so that none is shown twice.
func (r *tailReader) previewsOf(ctx context.Context, e *Event) []Preview {
	receivers := r.targets.Selecting(e.Match)
	if !e.Op.OnDocument() {
		from, to := e.Names()
		receivers = r.targets.Where(func(t *plan.Target) bool {
			return e.Op == OpDropDatabase || t.Selects(from) || (to != "" && t.Selects(to))
		})
	}
	if len(receivers) == 0 {
		return nil
	}
	var previews []Preview
	var err error
	if e.Defect != nil {
		err = e.Defect
	} else {
		previews, err = r.preview(ctx, e)
	}
	if err != nil {
		previews = []Preview{{Problem: recovery.Classify(err, recovery.ProjectorFailed).Err.Error()}}
	}
	for i := range previews {
		p := &previews[i]
		p.Stream, p.Target, p.Op = r.name, cmp.Or(p.Target, receivers[0].Name), cmp.Or(p.Op, e.Op)
		p.Namespace, p.To, p.Key, p.Time = e.Namespace, e.To, e.Key, e.Time
	}
	names := receivers.Names()
	return slices.DeleteFunc(previews, func(p Preview) bool { return !slices.Contains(names, p.Target) })
}
