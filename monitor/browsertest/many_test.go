package browsertest

import (
	"errors"
	"fmt"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/tidemark-cdc/tidemark/monitor"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestFiftyStreamsAThousandTargetsAPauseAndAFailedReload(t *testing.T) {
	t.Parallel()
	s := &shop{t: t, monitor: monitor.New()}
	for i := range 48 {
		s.hold(fmt.Sprintf("tenant%02d/readmodel", i), running(time.Now()))
	}
	large := running(time.Now())
	for i := range 1000 {
		large.Targets = append(large.Targets, pipeline.TargetStatus{Name: fmt.Sprintf("table%03d", i), Applied: int64(i)})
	}
	large.Parked, large.Targets[700].Parked = 2, 2
	s.hold("warehouse/readmodel", large)
	paused := running(time.Now().Add(-time.Hour))
	waiting := s.hold("archive/events", paused)
	paused.State, paused.Owner, paused.Lag, paused.Brief = pipeline.StatePaused, "", time.Hour, "Continue it with `tidemark resume events`."
	waiting.Waiting(paused)
	s.monitor.Reloaded(errors.New("shop.yaml:3: unknown key tabels"))

	server := httptest.NewServer(s.monitor)
	t.Cleanup(server.Close)
	b := openTab(t)
	b.must(chromedp.Do(b.ctx, chromedp.Navigate(server.URL)))
	const sizes = `["section", "section:has(dl)", "tbody tr"].map(selector => document.querySelectorAll(selector).length) + "."`
	b.await(`document.title`, "Reload failed; 1 running with warnings, 1 paused, 48 running")
	b.await(sizes, "50,2,10.")
	b.await(`document.getElementById("reload").innerText`, "not reloaded", "unknown key tabels")
	b.await(`document.querySelector("tbody th").innerText`, "table700")
	b.await(`document.querySelectorAll("section")[1].innerText`, "paused", "tidemark resume events", "30 h left")
	b.save("many")

	b.tabTo("Filter the streams")
	b.press("ware")
	b.await(sizes, "1,1,10.")
	b.tabTo("Filter the targets")
	b.press("table12")
	b.await(`[...document.querySelectorAll("tbody th")].map(e => e.innerText)`, "table120,table121")
	b.press("\b\b")
	b.tabTo("Show all")
	b.press("\r")
	b.await(sizes, "1,1,1000.")
	b.wantNoSidewaysScroll()

	s.monitor.Reloaded(nil)
	s.monitor.Remove("tenant00/readmodel")
	b.await(`"title: " + document.title + " " + document.activeElement.innerText`, "title: 1 running with warnings, 1 paused, 47 running", "Show fewer")
}
