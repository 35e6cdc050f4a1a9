package filesink

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

type attempt struct {
	lease *lease
	lane  int
	found checkpoint.Lane
	lines []byte
}

func (l *lease) Begin(_ context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	all, err := l.sink.load()
	switch st := all.stream(l.bid.Stream); {
	case err != nil:
		return nil, dedup.Row{}, err
	case lane >= len(st.Ledger):
		return nil, dedup.Row{}, dedup.ErrRewound
	default:
		return &attempt{lease: l, lane: lane, found: st.Ledger[lane]}, dedup.Row{Epoch: st.Epoch, Lane: st.Ledger[lane]}, nil
	}
}

func (a *attempt) Project(_ context.Context, events []pipeline.Event) error {
	for i := range events {
		line, err := a.lease.sink.Line(&events[i])
		if err == nil && strings.Contains(line, "\n") {
			err = pipeline.Permanent(errors.New("it has a newline"))
		}
		if err != nil {
			return fmt.Errorf("make the line of %s: %w", &events[i], err)
		}
		a.lines = append(append(a.lines, line...), '\n')
	}
	return nil
}

// Commit compares the lane with what Begin found, because Begin takes no lock.
func (a *attempt) Commit(ctx context.Context, lane checkpoint.Lane) error {
	return a.lease.write(ctx, func(all *state, st *stream) error {
		if a.lane >= len(st.Ledger) || !st.Ledger[a.lane:a.lane+1].Same(checkpoint.Ledger{a.found}) {
			return errors.New("another attempt has moved the lane")
		}
		st.Ledger[a.lane] = lane
		return a.lease.sink.appendLines(all, a.lines)
	})
}

func (a *attempt) Rollback(context.Context) {}
