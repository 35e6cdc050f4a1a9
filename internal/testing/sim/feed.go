package sim

import (
	"context"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// feed is a pipeline.Source, and its own Feed and Seeker.
type feed struct{ p *Process }

func (f feed) Feed(request pipeline.Request) (pipeline.Feed, error) {
	f.p.w.mu.Lock()
	defer f.p.w.mu.Unlock()
	f.p.once = request.Hurry
	if f.p.file != nil {
		return fileFeed{copier{f}, f.p.file}, nil
	}
	if f.p.w.copies {
		return copier{f}, nil
	}
	return f, nil
}

func (f feed) Start(ctx context.Context) (checkpoint.Checkpoint, error) {
	return f.place(ctx, Start, checkpoint.Position{}, func(l *oplog) checkpoint.Time { return l.origin })
}

func (f feed) At(ctx context.Context, t time.Time) (checkpoint.Checkpoint, error) {
	return f.place(ctx, Place, checkpoint.Position{}, func(*oplog) checkpoint.Time { return checkpoint.NewTime(uint32(t.Unix()), 0) })
}

func (f feed) Past(ctx context.Context, _ recovery.Cause, mark checkpoint.Checkpoint) (checkpoint.Checkpoint, string, error) {
	to, err := f.place(ctx, Place, mark.Position, func(l *oplog) checkpoint.Time { return l.lost })
	if !to.Position.After(mark.Position) {
		to = mark // as where only a removed shard's changes are lost
	}
	return to, "The changes that cannot be read are lost.", err
}

// place returns a checkpoint with no token, in p's generation, after the time that through chooses.
func (f feed) place(
	ctx context.Context, op Op, p checkpoint.Position, through func(*oplog) checkpoint.Time,
) (c checkpoint.Checkpoint, err error) {
	err = f.p.call(ctx, Call{Op: op}, func(Behavior) error {
		log := &f.p.w.log
		t := through(log)
		c = checkpoint.Checkpoint{Position: after(p, t), Time: t + 1, Through: t, Source: log.identity()}
		return nil
	})
	return c, err
}

func (f feed) Inspect(ctx context.Context, mark checkpoint.Checkpoint) (facts recovery.Facts, err error) {
	err = f.p.call(ctx, Call{Op: Inspect}, func(Behavior) error {
		log := &f.p.w.log
		facts = recovery.Facts{Source: log.identity(), Fingerprint: log.fingerprint(), Head: after(mark.Position, log.head)}
		return nil
	})
	return facts, err
}

func (f feed) Reader(intent recovery.Intent) (pipeline.Reader, error) {
	f.p.w.mu.Lock()
	f.p.checked = nil
	f.p.w.mu.Unlock()
	behavior := f.p.behaviorOf(Call{Op: Build})
	w := f.p.w
	w.mu.Lock()
	request := recovery.Opening{
		Method: intent.Method, DropThrough: intent.From.Position, Source: w.log.identity(), Fingerprint: w.log.fingerprint(),
	}
	w.mu.Unlock()
	if intent.Method == recovery.StartAt {
		request.Time = intent.From.Time
	} else {
		request.Token = intent.From.Token
	}
	if behavior.Mistake != nil {
		behavior.Mistake(&request)
	}
	return &reader{p: f.p, request: request, last: intent.From}, nil
}
