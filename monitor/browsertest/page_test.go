// Package browsertest tests the status page in Chromium. It is a module of its own, so that programs which import
// tidemark do not inherit the browser's driver.
package browsertest

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/monitor"
	"github.com/tidemark-cdc/tidemark/monitor/internal/history"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var screenshot = flag.String("screenshot", "", "write a picture of the page to this `FILE`")
var pictures = flag.String("pictures", "", "write pictures of the page in other states to this `DIRECTORY`")

const phoneWidth = 360

// tab is a page in headless Chromium.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu               sync.Mutex
	requests, errors []string
}

func openTab(t *testing.T) *tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.Flag("disable-component-update", true),
		chromedp.WSURLReadTimeout(time.Minute), // a loaded machine can need more than the default to start it
		chromedp.Flag("disable-quic", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if path, err := exec.LookPath("chromium"); err == nil {
		options = append(options, chromedp.ExecPath(path))
	}
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // it does not start as root otherwise
	}
	b := &tab{t: t}
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	b.ctx, cancel = chromedp.NewContext(ctx, chromedp.WithListener(b.record))
	t.Cleanup(cancel)
	if err := chromedp.Do(b.ctx, chromedp.EmulateViewport(1000, 600)); err != nil {
		t.Fatalf("start Chromium, which `make browser` installs: %v", err)
	}
	return b
}

func (b *tab) record(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		b.requests = append(b.requests, e.Request.URL)
	case *runtime.EventExceptionThrown:
		b.errors = append(b.errors, e.ExceptionDetails.Text)
	case *log.EventEntryAdded:
		if e.Entry.Source != "network" {
			b.errors = append(b.errors, e.Entry.Text)
		}
	}
}

func (b *tab) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// await waits for an expression's text to hold all the parts.
func (b *tab) await(expression string, parts ...string) {
	b.t.Helper()
	integration.Eventually(b.t, expression, func() error {
		text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
		for _, part := range parts {
			if err == nil && !strings.Contains(text, part) {
				err = fmt.Errorf("%q is missing from %q", part, text)
			}
		}
		return err
	})
}

// press types keys, in which \t is Tab, \r is Enter and \b is Backspace.
func (b *tab) press(keys string) {
	b.t.Helper()
	b.must(chromedp.Do(b.ctx, chromedp.KeyEvent(keys)))
}

// tabTo presses Tab until the focus is on a control whose label begins with the text.
func (b *tab) tabTo(text string) {
	b.t.Helper()
	integration.Eventually(b.t, "Tab to reach "+text, func() error {
		b.press("\t")
		label, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.activeElement.ariaLabel ?? document.activeElement.innerText`))
		if err == nil && !strings.HasPrefix(label, text) {
			err = fmt.Errorf("the focus is on %q", label)
		}
		return err
	})
}

// wantNoSidewaysScroll makes the window as narrow as a phone, and leaves it so.
func (b *tab) wantNoSidewaysScroll() {
	b.t.Helper()
	b.must(chromedp.Do(b.ctx, chromedp.EmulateViewport(phoneWidth, 740)))
	b.await(fmt.Sprint("document.documentElement.scrollWidth <= ", phoneWidth), "true")
}

func (b *tab) writePicture(path string) {
	b.t.Helper()
	picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
	b.must(err)
	b.must(os.WriteFile(path, picture, 0o644))
}

// save writes a picture if the flag -pictures asks for them.
func (b *tab) save(name string) {
	b.t.Helper()
	if *pictures != "" {
		b.writePicture(filepath.Join(*pictures, name+".png"))
	}
}

func (b *tab) prefer(scheme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia,
		emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	b.must(err)
}

// shop is a monitor whose streams the test drives through their hooks. It has a made-up history for each, since a
// real one takes a quarter of an hour to fill.
type shop struct {
	t       *testing.T
	monitor *monitor.Monitor
	history map[string]history.History
	madeAt  time.Time // when the made-up histories end
}

func running(mark time.Time) pipeline.Status {
	at := checkpoint.Checkpoint{Time: checkpoint.NewTime(uint32(mark.Unix()), 1), Position: checkpoint.Position{}.Next()}
	return pipeline.Status{State: pipeline.StateRunning, Owner: "web-1/4242", Lanes: 1, Mark: at}
}

// hold attaches a stream as pipeline.Run would, and reports that this process holds it.
func (s *shop) hold(name string, status pipeline.Status) hooks.Hooks[pipeline.Status] {
	var settings runconfig.Settings[pipeline.Status]
	s.monitor.Option()(&settings)
	oldest := checkpoint.NewTime(uint32(time.Now().Add(-31*time.Hour).Unix()), 0)
	attached := settings.Attach(s.t.Context(), hooks.Probe[pipeline.Status]{
		Stream: name,
		Read:   func(context.Context) (pipeline.Status, error) { return status, nil },
		Oldest: func(context.Context) (checkpoint.Time, error) { return oldest, nil },
	})
	s.t.Cleanup(func() { attached.Ended(hooks.Failure{}, false) })
	attached.Holding(status)
	return attached
}

// ServeHTTP serves the monitor, with the made-up histories in place of the real ones.
func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/history" {
		s.monitor.ServeHTTP(w, r)
		return
	}
	served := httptest.NewRecorder()
	s.monitor.ServeHTTP(served, r)
	var reply struct {
		Now     int64                        `json:"now"`
		Span    float64                      `json:"span"`
		Streams []map[string]json.RawMessage `json:"streams"`
	}
	err := json.Unmarshal(served.Body.Bytes(), &reply)
	reply.Now = s.madeAt.Unix() // however long the browser takes to start, the last points are the present
	for _, stream := range reply.Streams {
		if stream["points"] == nil || stream["recoveries"] == nil {
			s.t.Errorf("the monitor serves no points or no recoveries: %s", served.Body)
		}
		if made, ok := s.history[strings.Trim(string(stream["name"]), `"`)]; ok {
			stream["points"], _ = json.Marshal(made.Points) // numbers, times and strings always encode
			stream["recoveries"], _ = json.Marshal(made.Episodes)
			stream["seconds_left"] = json.RawMessage(`{"orders": 197, "payments": 290}`)
		}
	}
	if err != nil {
		s.t.Error(err)
	}
	_ = json.NewEncoder(w).Encode(reply) // the browser has gone
}

// newShop returns a shop with one blocked stream and one that is copying, and the function that ends the block.
func newShop(t *testing.T) (s *shop, unblock func()) {
	s = &shop{t: t, monitor: monitor.New(), history: map[string]history.History{}}
	now := time.Now()
	s.madeAt = now
	add := func(name string, status pipeline.Status, lag, rate func(age float64) float64, episodes ...history.Episode) hooks.Hooks[pipeline.Status] {
		made := history.History{Episodes: episodes}
		for age := 895.; age >= 0; age -= 5 {
			made.Points = append(made.Points, history.Point{float64(now.Unix()) - age, lag(age), rate(age)})
		}
		s.history[name] = made
		return s.hold(name, status)
	}
	wave := func(age float64) float64 { return 1 + .15*math.Sin(age/47) + .06*math.Sin(age/7) }

	blocked := running(now.Add(-95 * time.Second))
	blocked.State, blocked.Cause, blocked.Lag, blocked.Applied, blocked.Copied = pipeline.StateBlocked, recovery.Stuck, 95*time.Second, 18204113, 2400000
	blocked.Advice = "End the transaction that holds the lock, and the stream goes on by itself"
	blocked.Targets = []pipeline.TargetStatus{{Name: "customers", Applied: 1204113, Copied: 310000}, {Name: "orders", Applied: 17000000, Copied: 2090000}}
	blocked.Brief = (&recovery.Fault{Cause: recovery.Stuck, Remedy: blocked.Advice, Err: fmt.Errorf("lane 0's transaction has made no progress since %s: its backend 5120 waits "+
		"for a lock on orders, behind Postgres backend 4977 (user deploy, application 'psql')", blocked.Mark.Time.Wall().Format(time.RFC3339))}).Error()
	attached := add("shop/readmodel", blocked, func(age float64) float64 { return max(.2, 95-age) },
		func(age float64) float64 { return 2100 * wave(age) * min(1, max(0, age-95)) },
		history.Episode{Causes: []recovery.Cause{recovery.Stuck}, Runbook: blocked.Brief, Began: now.Add(-65 * time.Second)})

	copying := running(now)
	copying.State, copying.Lag, copying.Applied, copying.Copied = pipeline.StateCopying, 300*time.Millisecond, 1893020, 1940000
	copying.Walks = []pipeline.Progress{
		{Target: "orders", Mode: pipeline.WalkCopy, Done: 1630000, Total: 2400000}, {Target: "payments", Mode: pipeline.WalkCopy, Total: 360000},
	}
	copying.Targets = []pipeline.TargetStatus{{Name: "customers", Applied: 93020, Copied: 310000}, {Name: "orders", Applied: 1800000, Copied: 1630000}, {Name: "payments"}}
	add("shop/events", copying, func(age float64) float64 { return max(.3*wave(age), 12-math.Abs(age-500)) },
		func(age float64) float64 { return 3900 * wave(age+90) * min(1, math.Abs(age-505)/15) },
		history.Episode{Causes: []recovery.Cause{recovery.SourceFailed}, Began: now.Add(-512 * time.Second), Ended: now.Add(-500 * time.Second), Reopens: 3})
	return s, func() { attached.Holding(running(now)) }
}

func TestPageInChromium(t *testing.T) {
	t.Parallel()
	s, unblock := newShop(t)
	var down atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			panic(http.ErrAbortHandler)
		}
		http.StripPrefix("/ops/cdc", s).ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	b := openTab(t)
	b.prefer("light")
	b.must(chromedp.Do(b.ctx, chromedp.Navigate(server.URL+"/ops/cdc")))

	b.await(`document.title`, "1 blocked, 1 copying")
	b.await(`document.querySelector("section").innerText`,
		"shop/readmodel", "blocked", "held by web-1/4242", "backend 4977", "18,204,113", "31 h left", "peak 95 s", "Lanes\n1", "not over", "17,000,000")
	b.await(`document.querySelector(".runbook").innerText`, "stuck End the transaction", "by itself. Runbook for stuck\nWhat happened: lane 0")
	b.await(`document.querySelectorAll("figure")[1].innerText`, "now 0/s, peak 2,538/s", "5,000/s\n2,500/s\n0/s")
	b.await(`document.querySelector("footer").innerText`, "Mark", "Lanes", "Oplog headroom")
	b.await(`document.querySelectorAll("section")[1].innerText`, "1,630,000 of about 2,400,000, about 3.3 min left", "source-failed", "lasted 12 s, 3 reopens")
	b.await(`[...document.querySelectorAll("polyline")].map(line => line.points.length > 100)`, "true,true,true,true")
	b.await(`getComputedStyle(document.body).backgroundColor`, "rgb(244, 245, 247)")
	if *screenshot != "" {
		b.writePicture(*screenshot)
	}
	b.prefer("dark")
	b.await(`getComputedStyle(document.body).backgroundColor`, "rgb(17, 21, 27)")

	b.wantNoSidewaysScroll()
	b.save("dark-on-a-phone")

	// Focus and a selection stay while the figures change and the cards are sorted anew.
	b.tabTo("Recoveries (1), last: source-failed")
	b.await(`getSelection().selectAllChildren(document.querySelectorAll("tbody th")[2]) ?? getSelection()`, "orders")

	const markup = `</script><img src=x onerror="document.title='run'"><u>&amp;`
	marked := running(time.Now())
	marked.State, marked.Owner, marked.Cause, marked.Brief, marked.Warning = pipeline.StateBlocked, markup, markup, markup, markup
	marked.Walks, marked.Busy = []pipeline.Progress{{Target: markup}}, []pipeline.BusyClaim{{Holder: markup, Since: time.Now()}}
	marked.Targets = []pipeline.TargetStatus{{Name: markup, Parked: 1, Reasons: []pipeline.ParkedReason{{Reason: markup, Events: 1}}}}
	marked.Gaps = []checkpoint.Gap{{Cause: markup, By: markup, Effect: markup, At: time.Now()}}
	s.hold(markup, marked)
	unblock()
	b.await(`document.title`, "1 blocked, 1 copying, 1 running")
	b.await(`[...document.querySelectorAll("section:first-child :is(h2, .holder, .note, tbody th, .reason, summary)")].map(e => e.textContent.includes(`+
		fmt.Sprintf("%q", markup)+`)).join() + "."`, strings.Repeat("true,", 8)+"true.")
	b.await(`"elements: " + document.querySelectorAll("img, u").length`, "elements: 0")
	b.await(`getSelection()`, "orders")
	b.press("\r")
	b.await(`document.querySelector("details[open]")?.innerText`, "Runbook for source-failed")
	b.wantNoSidewaysScroll()

	down.Store(true)
	b.await(`document.title + document.body.innerText`, "No contact", "Lost contact with tidemark", "What is shown is from", "tidemark status", "last seen running")
	down.Store(false)
	b.await(`document.body.innerText.includes("contact")`, "false")

	b.mu.Lock()
	defer b.mu.Unlock()
	for _, url := range b.requests {
		if url != server.URL+"/ops/cdc" && strings.TrimSuffix(url, "?wait") != server.URL+"/ops/cdc/history" && url != "data:," {
			t.Errorf("the page asked for %s", url)
		}
	}
	if len(b.requests) < 3 || len(b.errors) > 0 {
		t.Errorf("after %d requests the browser says %q", len(b.requests), b.errors)
	}
}

func TestPageIsNotGreenWhileAWarningStandsOrEventsAreParked(t *testing.T) {
	t.Parallel()
	s := &shop{t: t, monitor: monitor.New()}
	well, warned, parked := running(time.Now()), running(time.Now()), running(time.Now())
	warned.Warning, parked.Parked = "The collection shop.a does not exist. No sampled document has ssn.", 6
	const reason = `column "total" (integer) cannot take a value of type string`
	parked.Targets = []pipeline.TargetStatus{{Name: "orders", Parked: 6, Reasons: []pipeline.ParkedReason{{Reason: reason, Events: 5}}}}
	attached := map[string]hooks.Hooks[pipeline.Status]{}
	for name, status := range map[string]pipeline.Status{"a-well": well, "b-warned": warned, "c-parked": parked} {
		attached[name] = s.hold(name, status)
	}
	server := httptest.NewServer(s.monitor)
	t.Cleanup(server.Close)
	b := openTab(t)
	b.must(chromedp.Do(b.ctx, chromedp.Navigate(server.URL)))

	const tones = `[document.getElementById("summary"), ...document.querySelectorAll("section")].map(e => e.className)`
	b.await(tones, "warn,warn,warn,good")
	b.await(`document.title`, "2 running with warnings, 1 running")
	b.await(`document.body.innerText`, warned.Warning, "Events are parked: 6", "tidemark dlq list", "orders", "5 parked: "+reason, "1 more parked")
	b.save("parked")
	attached["b-warned"].Holding(well)
	b.await(tones, "warn,warn,good,good")
}
