package sim

import (
	"context"
	"encoding/json"
)

// AddMailbox makes the sink a pipeline.Mailbox, as that of a World with documents always is. Call it before any process runs.
func (w *World) AddMailbox() { w.mailbox = true }

type mailboxSink struct{ sink }

func (s mailboxSink) Post(ctx context.Context, _ string, request json.RawMessage) error {
	return s.p.call(ctx, Call{Op: Post}, func(Behavior) error {
		s.p.w.db.posted = request
		return nil
	})
}

func (s mailboxSink) Posted(ctx context.Context, _ string) (request json.RawMessage, err error) {
	err = s.p.call(ctx, Call{Op: Posted}, func(Behavior) error {
		request = s.p.w.db.posted
		return nil
	})
	return request, err
}
