package ledger

import (
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// ReplaceTarget returns the statements that discard the parked events of a target's old tables, and give the target
// those of the new ones.
func ReplaceTarget(stream, target string) []wire.Statement {
	of, name, staged := wire.Text(stream), wire.Text(target), wire.Text(pipeline.StagedName(target))
	return []wire.Statement{
		wire.SQL(`delete from tidemark.parked where stream = $1 and target = $2`, of, name),
		wire.SQL(`update tidemark.parked set target = $2 where stream = $1 and target = $3`, of, name, staged),
	}
}
