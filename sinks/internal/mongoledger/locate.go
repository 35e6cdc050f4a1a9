package mongoledger

import (
	"github.com/tidemark-cdc/tidemark/internal/shell"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Locate implements pipeline.Locator. The driver does not reveal a client's URL, so the operator supplies it.
func (l *Ledger) Locate(string) pipeline.Location {
	return pipeline.Location{
		Flags: `--mongodb "$MONGODB_URL" --database ` + shell.Quote(l.streams.Database().Name()),
		Note:  "For the tidemark command, set MONGODB_URL to the URL of the ledger's deployment",
	}
}
