package scenarios

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tidemark-cdc/tidemark/integration"
)

// openTerminal returns both ends of a new pseudo-terminal: where a user types, and what a program reads.
func (e *env) openTerminal() (keyboard, terminal *os.File) {
	e.t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	e.must(err)
	e.must(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	e.must(err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	e.must(err)
	e.t.Cleanup(func() {
		_ = terminal.Close() // The test has ended.
		_ = keyboard.Close()
	})
	return keyboard, terminal
}

// onTerminal runs a command whose input is a terminal, and answers its question. With no answer it must not ask.
func (e *env) onTerminal(command, answer string, code int) string {
	e.t.Helper()
	keyboard, terminal := e.openTerminal()
	cmd := e.command(strings.Fields(command)...)
	cmd.Stdin = terminal
	p := integration.StartProcess(e.t, cmd)
	if answer != "" {
		p.WaitForOutput("Continue? [y/N]")
		_, err := keyboard.WriteString(answer)
		e.must(err)
	}
	return e.awaitExit(p, code)
}

func TestDestructiveCommandsAskOnATerminal(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start, e.config.OnBadEvent = "", "park"
	e.insertRange(e.orders, 0, 1)
	e.runOnce()
	e.sql(`alter table orders add constraint small check (id <> '1'); insert into orders values ('extra', '{}')`)
	e.insertRange(e.orders, 1, 2)
	e.runOnce()

	for command, effect := range map[string]string{
		"dlq drop":         "This deletes 1 parked event of shop/readmodel",
		"rebuild":          "This rebuilds every table in shop/readmodel",
		"verify --repair":  "This repairs",
		"forget readmodel": "This removes the ledger of shop/readmodel",
	} {
		e.wantText(e.onTerminal(command, "\n", 1), effect, "nothing was changed")
	}
	e.wantParkedCount(1)
	wantValue(e, `select count(*) from orders`, 2)

	e.onTerminal("dlq drop", "y\n", 0)
	e.wantParkedCount(0)
	e.sql(`alter table orders drop constraint small`)
	e.onTerminal("rebuild --yes", "", 0)
	e.wantMirror(e.orders, "orders")
	e.onTerminal("forget readmodel", "YES\n", 0)
	e.wantStatus("a new stream", func(s status) bool { return s.State == "new" })
}
