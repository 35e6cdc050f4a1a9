package ledger

import (
	"context"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file has what a walk that replays a Fold records differently. Its keys are those of aggregates, and a change does
// not withdraw a verdict, because a wrong state stays wrong when another event is folded into it.

// RecordRows stores a verdict for each key.
func (w *Walk) RecordRows(ctx context.Context, verdictOf map[string]Verdict) error {
	if len(verdictOf) == 0 {
		return nil
	}
	keys, verdicts := wire.NewByteaArray(), wire.NewTextArray()
	for key, verdict := range verdictOf {
		keys.AddText(key)
		verdicts.AddText(string(verdict))
	}
	return w.exec(ctx, recordVerdicts, keys.Param(), verdicts.Param())
}

// MeetRows records that changes have written the rows with these ids, and keeps any verdicts on them.
func (w *Walk) MeetRows(ctx context.Context, ids []string) error {
	return w.exec(ctx, `insert into tidemark.met (walk, key) select $1, unnest($2) on conflict do nothing`, keysOf(ids, RowKey))
}
