package changestream_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func feedOf(source *mongodb.Source, collections ...string) pipeline.Feed {
	request := pipeline.Request{Stream: "shop/readmodel", Hurry: true, Logger: slog.New(slog.DiscardHandler)}
	for _, name := range collections {
		request.Needs = append(request.Needs, pipeline.Need{Collection: name})
	}
	return must(source.Feed(request))
}

// follow gives each span to visit, from a checkpoint up to what is committed now. As a stream does, it opens the source
// again at the last checkpoint after an error, unless history is lost.
func follow(t *testing.T, feed pipeline.Feed, mark checkpoint.Checkpoint, visit func(pipeline.Span)) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	var goal checkpoint.Position
	session := func() error {
		facts, err := feed.Inspect(ctx, mark)
		if err != nil {
			return err
		}
		if goal.IsZero() {
			goal = facts.Head
		}
		reader := must(feed.Reader(must(recovery.Resume(mark, facts))))
		defer reader.Close(ctx)
		for goal.After(mark.Position) {
			span, err := reader.Next(ctx)
			if err != nil {
				return err
			}
			mark = span.Checkpoint
			visit(span)
		}
		return nil
	}
	for {
		err := session()
		if err == nil || ctx.Err() != nil || isHistoryLost(err) {
			return err
		}
	}
}

func isHistoryLost(err error) bool {
	fault, ok := errors.AsType[*recovery.Fault](err)
	return ok && fault.Cause == recovery.HistoryLost
}
