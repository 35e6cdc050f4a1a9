package ledger

import (
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// ReplaceTarget returns the statements that discard what a stream has stored about a target's old tables, and give
// the target what it has stored about the new ones.
func ReplaceTarget(stream, target string) (statements []wire.Statement) {
	params := []wire.Param{wire.Text(stream), wire.Text(target), wire.Text(pipeline.StagedName(target))}
	for _, table := range []string{"tidemark.parked"} {
		statements = append(statements,
			wire.SQL(`delete from `+table+` where stream = $1 and target = $2`, params[:2]...),
			wire.SQL(`update `+table+` set target = $2 where stream = $1 and target = $3`, params...))
	}
	return statements
}
