package scenarios

import (
	"testing"

	"github.com/tidemark-cdc/tidemark/integration"
)

func TestLedgerThatIsDeletedUnderARunningStreamHaltsIt(t *testing.T) {
	e, _ := newEnv(t)
	holder := e.start()
	standby := e.startStandby()
	e.insertOrder(1)
	e.awaitMirror(e.orders, "orders")
	e.sql(`delete from tidemark.streams`)
	for _, p := range []*integration.Process{holder, standby} {
		e.awaitExit(p, 4)
		e.wantText(p.Output(), "checkpoint has gone")
	}
}

func TestLedgerOfANewerReleaseIsRefused(t *testing.T) {
	e, _ := newEnv(t)
	e.runOnce()
	e.sql(`update tidemark.lanes set state = (state::jsonb || '{"format": 1000}')::json`)
	e.wantText(e.tidemark(4, "run"), "a newer tidemark wrote it")
	e.sql(`insert into tidemark.migrations values (1000)`)
	e.wantText(e.tidemark(4, "run"), "version 1000")
	e.wantText(e.tidemark(1, "status"), "version 1000")
}
