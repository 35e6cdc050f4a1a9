package monitor

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestNoRouteServesATokenOrAnID(t *testing.T) {
	const address, at = "alice@example.com", "826B3412F000000007"
	order, _ := hex.DecodeString(at + "2B042C0100296E5A1004")
	order = append(order, address...)
	token, position := fmt.Sprintf("%X", order), checkpoint.Position{}.At(order)
	stored64 := base64.StdEncoding.EncodeToString([]byte(token))
	text := fmt.Sprintf(`at %s, after {_data: "%s"} or %s.%s, past %s: not authorized on shop to execute command { find: "orders", filter: { _id: %q } }`,
		position, token, token, stored64, checkpoint.Position{}.At([]byte(address)), address)

	status := running(time.Now())
	status.Mark.Token, status.Mark.Position, status.Mark.Time = token+"."+stored64, position, checkpoint.NewTime(0x6B3412F0, 7)
	status.State, status.Cause, status.Runbook, status.Brief, status.Warning = pipeline.StateRecovering, recovery.ResumeRejected, address, text, text
	status.Gaps = []checkpoint.Gap{{Cause: "invalidated", Effect: text}, {Cause: "source-changed", Effect: address}, {Cause: "of a later release", Effect: address}}
	m := New()
	attached := fake(t, m, hooks.Probe[pipeline.Status]{Stream: "s", Read: stored(status)})
	attached.Holding(status)
	attached.Reopened(hooks.Failure{Cause: recovery.SourceRefused, Message: text})
	m.streams["s"].polls.Wait()

	for route := range m.routes {
		_, body := get(m, "/"+route)
		for _, secret := range []string{address, fmt.Sprintf("%X", address), stored64[30:]} {
			if strings.Contains(body, secret) {
				t.Errorf("/%s gives away %s:\n%s", route, secret, body)
			}
		}
	}
	served, when := read(t, m, "/status")[0], status.Mark.Time.String()
	want := fmt.Sprintf(`at %s, after {_data: "%[1]s"} or %[1]s, past (a position): not authorized on shop to execute command { find … }`, when)
	if served.Mark.Token != at || served.Runbook != want || served.Gaps[0].Effect != want {
		t.Errorf("got %+v, want the token %s and the text %s", served, at, want)
	}
}

func TestAPartitionsOffsetIsServed(t *testing.T) {
	m, status := New(), running(time.Now())
	status.Mark.Token = "4711"
	fake(t, m, hooks.Probe[pipeline.Status]{Stream: "s", Partition: true, Read: stored(status)}).Holding(status)
	if got := read(t, m, "/status")[0].Mark.Token; got != "4711" {
		t.Errorf("the token is %q", got)
	}
}

func TestWarningMetricFollowsTheStatus(t *testing.T) {
	m, status := New(), running(time.Now())
	attached := fake(t, m, hooks.Probe[pipeline.Status]{Stream: "s", Read: stored(status)})
	for want, warning := range []string{"", "The collection shop.orders does not exist."} {
		status.Warning = warning
		attached.Holding(status)
		integration.Eventually(t, "the metric", func() error {
			if got, found := metric(m, "tidemark_warning"); !found || got != float64(want) {
				return fmt.Errorf("it is %v (served: %t)", got, found)
			}
			return nil
		})
	}
}
