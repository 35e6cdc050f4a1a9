package scenarios

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// versionedFold adds its version to the state for each event.
func versionedFold(version int) postgres.Projector {
	add := func(sum int, _ logEvent) (int, error) { return sum + version, nil }
	return postgres.Fold("orders", pgx.Identifier{"totals"}, add, postgres.EventLog("t", "v"), postgres.Version(version))
}

const swapLock = "44"

// holdSwaps makes a swap wait, with all its locks, after it has dropped the old tables.
func (e *env) holdSwaps() (release func()) {
	e.sql(`
create or replace function hold_swap() returns event_trigger language plpgsql set lock_timeout = 0 as $$
begin
    perform pg_advisory_xact_lock_shared(` + swapLock + `);
end $$;
drop event trigger if exists hold_swap;
create event trigger hold_swap on ddl_command_end when tag in ('DROP TABLE') execute function hold_swap()`)
	return e.holdLocks(`select pg_advisory_xact_lock(` + swapLock + `)`)
}

func (e *env) awaitHeldSwap() {
	e.t.Helper()
	e.awaitTrue(`select exists (select from pg_locks where locktype = 'advisory' and objid = ` + swapLock + ` and not granted)`)
}

// wantStaleTables checks both forms of the status command.
func (e *env) wantStaleTables(target string) {
	e.t.Helper()
	run := func(flags ...string) []byte {
		cmd := exec.Command(binary, append([]string{"status", "--stream", defaultStream, "--postgres", e.config.PostgresURL}, flags...)...)
		cmd.Env = append(os.Environ(), raceSettings)
		out, err := cmd.Output()
		e.must(err)
		return out
	}
	e.wantText(string(run()), "The old tables of "+target+" are stale", "at their last commit")
	out := run("--json")
	var reply struct{ Streams []status }
	e.must(json.Unmarshal(out, &reply))
	if s := reply.Streams[0]; len(s.Progress) != 1 || s.Progress[0].OldTables != pipeline.VisibleStale {
		e.t.Fatalf("the status is %s", out)
	}
}

func TestSwapSurvivesAKillAndAFreeze(t *testing.T) {
	e, _ := newEnv(t)
	e.createLog()
	e.insertInto("orders", newLogEvent("a", 1), newLogEvent("a", 2), newLogEvent("b", 1))
	const total = `select sum(state::integer) from totals`
	awaitTotal := func(want int64) {
		integration.Eventually(t, fmt.Sprint("the total ", want), func() error {
			var got int64
			if err := e.pg.Pool().QueryRow(t.Context(), total).Scan(&got); err != nil || got != want {
				return fmt.Errorf("it is %d (%w)", got, err)
			}
			return nil
		})
	}
	p := e.launchProgram(programSettings{FoldVersion: 1})
	awaitTotal(3)
	e.stop(p)

	release := e.holdSwaps()
	p = e.launchProgram(programSettings{FoldVersion: 10})
	e.awaitHeldSwap()
	e.wantStaleTables("totals")
	p.Kill()
	release()
	e.insertInto("orders", newLogEvent("b", 2))
	wantValue(e, total, int64(3))
	e.wantStaleTables("totals")

	// No other process takes over, so only Postgres can free the frozen one's locks.
	release = e.holdSwaps()
	p = e.launchProgram(programSettings{FoldVersion: 10})
	e.awaitHeldSwap()
	p.Freeze()
	release()
	e.awaitTrue(`select not exists (select from pg_locks where locktype = 'relation' and mode = 'AccessExclusiveLock')`)
	wantValue(e, total, int64(3))
	e.insertInto("orders", newLogEvent("c", 1))
	p.Thaw()
	awaitTotal(50)
	e.stop(p)
}
