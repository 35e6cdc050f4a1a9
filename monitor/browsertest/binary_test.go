package browsertest

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

const oneSink = `
name: shop
http: %s
source:
  mongodb: {url: %q, database: %s}
sinks:
  readmodel:
    postgres:
      url: %q
      tables:
        orders: {columns: {total: integer}}
`

// deployment is the real binary with a file of one sink, on real servers.
type deployment struct {
	t                *testing.T
	binary, dir, url string
	mongo            *integration.ReplicaSet
	postgres         *integration.Postgres
	database         string
}

func deploy(b *tab) *deployment {
	t := b.t
	d := &deployment{t: t, dir: t.TempDir(), mongo: integration.StartReplicaSet(t), postgres: integration.StartPostgres(t)}
	d.binary, d.database = cmp.Or(os.Getenv("TIDEMARK_BINARY"), filepath.Join(d.dir, "tidemark")), d.mongo.Database().Name()
	if os.Getenv("TIDEMARK_BINARY") == "" {
		if out, err := exec.Command("go", "build", "-C", "../..", "-o", d.binary, "./cmd/tidemark").CombinedOutput(); err != nil {
			t.Fatalf("build tidemark: %v\n%s", err, out)
		}
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	b.must(err)
	b.must(free.Close())
	d.url = "http://" + free.Addr().String() + "/"
	file := fmt.Appendf(nil, oneSink, free.Addr(), d.mongo.URL(), d.database, d.postgres.URL())
	b.must(os.WriteFile(filepath.Join(d.dir, "tidemark.yaml"), file, 0o600))
	return d
}

func (d *deployment) start(args ...string) *integration.Process {
	cmd := exec.Command(d.binary, args...)
	cmd.Dir, cmd.Stdin = d.dir, strings.NewReader("y\n") // a skip asks before it acts
	return integration.StartProcess(d.t, cmd)
}

func (d *deployment) insert(doc bson.M) {
	d.t.Helper()
	if _, err := d.mongo.Client().Database(d.database).Collection("orders").InsertOne(d.t.Context(), doc); err != nil {
		d.t.Fatal(err)
	}
}

// runPrinted runs the command on the page that begins with these words, exactly as it is printed.
func (d *deployment) runPrinted(b *tab, words string) {
	d.t.Helper()
	find := fmt.Sprintf(`[...document.querySelectorAll(".runbook code")].map(e => e.textContent).find(text => text.startsWith(%q))`, words)
	command, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](find))
	b.must(err)
	if p := d.start(strings.Fields(command)[1:]...); p.Wait() != 0 {
		d.t.Fatalf("%s: %s", command, p.Output())
	}
}

func TestHaltOfTheOnlySinkOnAPhoneAndByKeyboard(t *testing.T) {
	t.Parallel()
	const card, row = `document.querySelector("section")?.innerText`, `[...document.querySelectorAll("tbody :is(th, .number)")].map(e => e.textContent)`
	b := openTab(t)
	d := deploy(b)
	d.insert(bson.M{"_id": 1, "total": 10})
	p := d.start("run")
	integration.Eventually(t, "the page to be served", func() error {
		response, err := http.Get(d.url)
		if err != nil {
			return err
		}
		return response.Body.Close()
	})
	b.must(chromedp.Do(b.ctx, chromedp.EmulateViewport(phoneWidth, 740), chromedp.Navigate(d.url)))
	b.await(row, "orders,0,1,0")
	b.await(card, "running", "left")

	// A renamed table is filled again, and no projector is blamed for it.
	_, err := d.postgres.Pool().Exec(t.Context(), `alter table orders rename to old_orders`)
	b.must(err)
	d.insert(bson.M{"_id": 0, "total": 5})
	integration.Eventually(t, "the table to be filled again", func() error {
		var total int
		return d.postgres.Pool().QueryRow(t.Context(), `select sum(total) from orders having count(*) = 2`).Scan(&total)
	})
	b.await(row, "orders,1,")
	b.await(`document.title`, "1 running")
	b.await(`document.querySelector("section").textContent.includes("projector")`, "false")

	d.insert(bson.M{"_id": "alice@example.com", "total": "4111-1111"})
	if code := p.Wait(); code != 4 {
		t.Fatalf("the halt exits with %d:\n%s", code, p.Output())
	}
	b.await(`document.getElementById("lost").innerText`, "tidemark status", "--stay")
	b.await(`document.querySelector(".state").innerText`, "halted")
	b.await(card, "bad-event", "orders", `column "total" (integer) cannot take a value of type string`, "tidemark checkpoint skip readmodel")
	b.await(`/alice|4111-/.test(document.body.textContent)`, "false")
	b.wantNoSidewaysScroll()
	b.save("halt-on-a-phone")
	b.tabTo("Runbook for bad-event")
	d.runPrinted(b, "tidemark checkpoint skip")

	// With --stay the page remains, and follows the ledger when the halt is cleared.
	p = d.start("run", "--stay")
	d.insert(bson.M{"_id": 2, "total": "twenty"})
	d.insert(bson.M{"_id": 3, "total": 30})
	b.await(`document.getElementById("lost").hidden + " " + document.querySelector(".state").innerText`, "true halted")
	d.runPrinted(b, "tidemark checkpoint skip")
	b.await(row, "orders,2,")
	b.await(`document.title`, "1 running")
	b.tabTo("Recoveries")
	b.press("\r")
	b.await(`document.querySelector("details[open] li")?.innerText`, "bad-event", "lasted")
	b.tabTo("Runbook for bad-event")
	b.press("\r")
	b.await(`document.body.innerText`, "# bad-event", "checkpoint skip")
	p.Stop()
}
