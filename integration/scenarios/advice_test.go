package scenarios

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// obey finds the command that a message advises by its first words, and runs it in a shell as it is printed, with
// "yes" as the answer to any question. A T in it stands for the present. It must succeed.
func (w *world) obey(message, begins string) string {
	w.t.Helper()
	match := regexp.MustCompile("`(tidemark " + begins + "[^`]*)`").FindStringSubmatch(message)
	if match == nil {
		w.t.Fatalf("the message does not advise tidemark %s:\n%s", begins, message)
	}
	line := strings.Replace(match[1], "--time T", "--time "+time.Now().UTC().Format(time.RFC3339), 1)
	prepared := w.command()
	dir := filepath.Dir(prepared.Args[len(prepared.Args)-1])
	w.must(os.Symlink(binary, filepath.Join(dir, "tidemark")))
	cmd := exec.Command("sh", "-c", "echo yes | ./"+line)
	cmd.Dir, cmd.Env = dir, prepared.Env
	p := integration.StartProcess(w.t, cmd)
	w.wantExit(p, p.Wait(), 0)
	return p.Output()
}

// Both sinks halt at the same events. What the message of one advises must leave the other as it is.
func TestAdvisedCommandsWorkAsPrintedAndSpareOtherSinks(t *testing.T) {
	w, _ := newWorld(t)
	const table = "it's $(odd)"
	w.file.Tables, w.file.Mappings = map[string]string{table: "orders"}, map[string]string{table: "columns: {n: integer}"}
	w.file.More = "  other:\n    postgres: {url: \"" + w.pg.URL() + "\", tables: {other: {from: orders, columns: {n: integer}}}}\n"
	halts := func(cause string) (runbook string) {
		t.Helper()
		w.tidemark(4, "run", "--once")
		all := w.statuses()
		if all[0].Cause != cause || all[1].Cause != "bad-event" || len(all[1].Gaps) > 0 {
			t.Fatalf("the streams are %+v, want the first halted for %s, and the other where it was", all, cause)
		}
		return all[0].Runbook
	}
	rows := `select coalesce(string_agg(id, ' ' order by id), '') from "it's $(odd)"`
	w.once()
	w.put("orders", bson.M{"_id": 1, "n": "one"}, bson.M{"_id": 2, "n": 2})
	w.obey(halts("bad-event"), "checkpoint skip")

	w.must(w.orders.Drop(t.Context()))
	w.insert(w.orders, 3, 4)
	runbook := halts("invalidated")
	wantValue(w, rows, "2")
	w.obey(runbook, "rebuild")
	wantValue(w, rows, "3")

	w.file.Mappings[table] = "columns: {n: integer, m: text}"
	w.obey(halts("mapping-changed"), "rebuild")

	w.nextSecond()
	w.sql(`delete from tidemark.lanes where stream = 'shop/readmodel'`)
	w.remove(w.orders, 3)
	w.insert(w.orders, 4, 5)
	halts("unreadable-ledger")
	w.obey(halts("unreadable-ledger"), "rebuild")
	wantValue(w, rows, "4")

	w.sql(`delete from tidemark.lanes where stream = 'shop/readmodel'`)
	w.obey(halts("unreadable-ledger"), "checkpoint set")
	w.insert(w.orders, 5, 6)
	halts("")
	wantValue(w, rows, "4 5")

	w.sql(`delete from "it's $(odd)" where id = '4'`)
	w.obey(w.tidemark(3, "verify", "readmodel"), "verify")
	halts("")
	wantValue(w, rows, "4 5")
}
