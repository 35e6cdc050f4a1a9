package monitor

import (
	"context"
	"flag"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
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
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var screenshot = flag.String("screenshot", "", "write a picture of the page to this `FILE`")

// tab is a page in headless Chromium.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu                   sync.Mutex
	requests, complaints []string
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
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	b.ctx, cancel = chromedp.NewContext(ctx, chromedp.WithListener(b.hear))
	t.Cleanup(cancel)
	if err := chromedp.Do(b.ctx, chromedp.EmulateViewport(1000, 600)); err != nil {
		t.Fatalf("start Chromium, which `make browser` installs: %v", err)
	}
	return b
}

func (b *tab) hear(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		b.requests = append(b.requests, e.Request.URL)
	case *runtime.EventExceptionThrown:
		b.complaints = append(b.complaints, e.ExceptionDetails.Text)
	case *log.EventEntryAdded:
		if e.Entry.Source != "network" {
			b.complaints = append(b.complaints, e.Entry.Text)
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

func (b *tab) prefer(scheme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia,
		emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	b.must(err)
}

// shop returns a monitor with a quarter of an hour of made-up history, and the function that ends its block.
func shop(t *testing.T) (m *Monitor, unblock func()) {
	m, now := New(), time.Now()
	add := func(name string, status pipeline.Status, lag, rate func(age float64) float64, episodes ...episode) hooks.Hooks[pipeline.Status] {
		attached := fake(t, m, hooks.Probe[pipeline.Status]{Stream: name, Read: stored(status), Oldest: func(context.Context) (checkpoint.Time, error) {
			return checkpoint.NewTime(uint32(now.Add(-31*time.Hour).Unix()), 0), nil
		}})
		attached.Holding(status)
		s := m.streams[name]
		s.asking.Wait()
		s.history.episodes = episodes
		for age := 895.; age >= 0; age -= 5 {
			s.history.points = append(s.history.points, point{float64(now.Unix()) - age, lag(age), rate(age)})
		}
		return attached
	}
	wave := func(age float64) float64 { return 1 + .15*math.Sin(age/47) + .06*math.Sin(age/7) }

	blocked := running(now.Add(-95 * time.Second))
	blocked.State, blocked.Cause, blocked.Lag, blocked.Applied, blocked.Copied = pipeline.StateBlocked, recovery.Stuck, 95*time.Second, 18204113, 2400000
	blocked.Brief = (&recovery.Fault{Cause: recovery.Stuck, Err: fmt.Errorf("lane 0's transaction has got nothing done since %s: its backend 5120 waits "+
		"for a lock on orders, behind Postgres backend 4977 (user deploy, application 'psql')", blocked.Mark.Time.Wall().Format(time.RFC3339))}).Error()
	attached := add("shop/readmodel", blocked, func(age float64) float64 { return max(.2, 95-age) },
		func(age float64) float64 { return 2100 * wave(age) * min(1, max(0, age-95)) },
		episode{Cause: recovery.Stuck, Runbook: blocked.Brief, Began: now.Add(-65 * time.Second)})

	copying := running(now)
	copying.State, copying.Lag, copying.Applied, copying.Copied = pipeline.StateCopying, 300*time.Millisecond, 1893020, 1630000
	copying.Walks = []pipeline.Progress{{Target: "cdc.shop.orders", Mode: pipeline.WalkCopy, Done: 1630000, Total: 2400000}}
	add("shop/events", copying, func(age float64) float64 { return max(.3*wave(age), 12-math.Abs(age-500)) },
		func(age float64) float64 { return 3900 * wave(age+90) * min(1, math.Abs(age-505)/15) },
		episode{Cause: recovery.SourceFailed, Began: now.Add(-512 * time.Second), Ended: now.Add(-500 * time.Second), Reopens: 3})
	return m, func() { attached.Holding(running(now)) }
}

func TestPageInChromium(t *testing.T) {
	t.Parallel()
	m, unblock := shop(t)
	var down atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			panic(http.ErrAbortHandler)
		}
		http.StripPrefix("/ops/cdc", m).ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	b := openTab(t)
	b.prefer("light")
	b.must(chromedp.Do(b.ctx, chromedp.Navigate(server.URL+"/ops/cdc")))

	b.await(`document.title`, "1 blocked, 1 copying")
	b.await(`document.querySelector("section").innerText`,
		"shop/readmodel", "blocked", "held by web-1/4242", "backend 4977", "18,204,113", "31 h", "peak 95 s", "Lanes\n1", "not over")
	b.await(`document.querySelectorAll("section")[1].innerText`, "1,630,000 of about 2,400,000", "source-failed", "lasted 12 s, 3 reopens")
	b.await(`[...document.querySelectorAll("polyline")].map(line => line.points.length > 100)`, "true,true,true,true")
	b.await(`getComputedStyle(document.body).backgroundColor`, "rgb(244, 245, 247)")
	if *screenshot != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		b.must(err)
		b.must(os.WriteFile(*screenshot, picture, 0o644))
	}
	b.prefer("dark")
	b.await(`getComputedStyle(document.body).backgroundColor`, "rgb(17, 21, 27)")

	const markup = `</script><img src=x onerror="document.title='run'"><u>&amp;`
	marked := running(time.Now())
	marked.State, marked.Owner, marked.Cause, marked.Brief, marked.Warning = pipeline.StateBlocked, markup, markup, markup, markup
	marked.Walks, marked.Busy = []pipeline.Progress{{Target: markup}}, []pipeline.BusyClaim{{Holder: markup, Since: time.Now()}}
	marked.Gaps = []checkpoint.Gap{{Cause: markup, By: markup, Effect: markup, At: time.Now()}}
	fake(t, m, hooks.Probe[pipeline.Status]{Stream: markup, Read: stored(marked)}).Holding(marked)
	unblock()
	b.await(`document.title`, "1 blocked, 1 copying, 1 running")
	b.await(`[...document.querySelectorAll("section:first-child :is(h2, .holder, .note, .walk, summary)")].map(e => e.textContent.includes(`+
		fmt.Sprintf("%q", markup)+`)).join() + "."`, strings.Repeat("true,", 7)+"true.")
	b.await(`"elements: " + document.querySelectorAll("img, u").length`, "elements: 0")
	b.must(chromedp.Do(b.ctx, chromedp.EmulateViewport(380, 700)))
	b.await(`document.documentElement.scrollWidth <= innerWidth`, "true")

	down.Store(true)
	b.await(`document.title + document.body.innerText`, "No contact", "Lost contact with tidemark", "What is shown is from", "shop/events")
	down.Store(false)
	b.await(`document.body.innerText.includes("contact")`, "false")

	b.mu.Lock()
	defer b.mu.Unlock()
	for _, url := range b.requests {
		if url != server.URL+"/ops/cdc" && url != server.URL+"/ops/cdc/history" && url != "data:," {
			t.Errorf("the page asked for %s", url)
		}
	}
	if len(b.requests) < 3 || len(b.complaints) > 0 {
		t.Errorf("after %d requests the browser says %q", len(b.requests), b.complaints)
	}
}
