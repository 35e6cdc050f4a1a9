package scenarios

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/monitor"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// page is the HTTP server of one running process. It shows what that process is doing, which the stored status
// cannot: that it is standing by, or that it cannot reach the sink.
type page struct {
	t   *testing.T
	url string
}

// servedStream is a stream in the reply of /status.
type servedStream struct{ Name, Role, State, Cause string }

// newPage returns a page for a stream that runs in the test's own process, and the option that attaches the stream.
func newPage(t *testing.T) (page, pipeline.Option) {
	m := monitor.New()
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	return page{t, server.URL}, m.Option()
}

// These ports are above those of the kit's servers, and below those that the system gives to other sockets. So
// nothing takes one between freeAddress and the start of the process that listens on it.
const firstPagePort, pagePorts = 28000, 4000

var (
	pagePortOffset = rand.Int64N(pagePorts) // keeps two runs of these tests apart
	pagePortsUsed  atomic.Int64
)

// freeAddress returns a loopback address on which nothing listens, and another one on each call.
func freeAddress(t *testing.T) string {
	t.Helper()
	var address string
	integration.Eventually(t, "a free port", func() error {
		address = fmt.Sprint("127.0.0.1:", firstPagePort+(pagePortOffset+pagePortsUsed.Add(1))%pagePorts)
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		return listener.Close()
	})
	return address
}

type httpReply struct {
	code   int
	header http.Header
	body   string
}

func (p page) get(route string) (httpReply, error) {
	response, err := http.Get(p.url + route)
	if err != nil {
		return httpReply{}, err
	}
	body, err := io.ReadAll(response.Body)
	return httpReply{response.StatusCode, response.Header, string(body)}, errors.Join(err, response.Body.Close())
}

// await requests a route until the reply meets the condition, and returns that reply's body.
func (p page) await(what, route string, holds func(httpReply) bool) (body string) {
	p.t.Helper()
	integration.Eventually(p.t, what, func() error {
		reply, err := p.get(route)
		if err == nil && !holds(reply) {
			err = fmt.Errorf("%s answers %d: %s", route, reply.code, reply.body)
		}
		body = reply.body
		return err
	})
	return body
}

func (p page) awaitReady() {
	p.t.Helper()
	p.await("the process to be ready", "/readyz", func(r httpReply) bool { return r.code == http.StatusOK })
}

// awaitStream waits until one of the process's streams meets the condition.
func (p page) awaitStream(what string, holds func(servedStream) bool) {
	p.t.Helper()
	p.await(what, "/status", func(r httpReply) bool {
		var served struct{ Streams []servedStream }
		return json.Unmarshal([]byte(r.body), &served) == nil && slices.ContainsFunc(served.Streams, holds)
	})
}

// awaitHolder waits until the process holds a stream's lease and has opened its source.
func (p page) awaitHolder() {
	p.t.Helper()
	p.awaitStream("the process to run a stream", func(s servedStream) bool {
		return s.Role == "holder" && (s.State == "running" || s.State == "copying")
	})
}

func (p page) awaitStandby() {
	p.t.Helper()
	p.awaitStream("the process to stand by", func(s servedStream) bool { return s.Role == "standby" })
}

// awaitRecovering waits until a stream is retrying after a fault.
func (p page) awaitRecovering() {
	p.t.Helper()
	p.awaitStream("the process to notice a fault", func(s servedStream) bool {
		return s.State == "recovering" && s.Cause != string(recovery.Starting)
	})
}

var reopensMetric = regexp.MustCompile(`(?m)^tidemark_reopens_total\{cause="([^"]*)".*\} (\d+)$`)

// reopens returns how often the process has begun again from its ledger for any of the causes.
func (p page) reopens(causes ...recovery.Cause) (total int) {
	p.t.Helper()
	metrics := p.await("the metrics", "/metrics", func(r httpReply) bool { return r.code == http.StatusOK })
	for _, match := range reopensMetric.FindAllStringSubmatch(metrics, -1) {
		if slices.Contains(causes, recovery.Cause(match[1])) {
			n, _ := strconv.Atoi(match[2]) // The pattern matches only digits.
			total += n
		}
	}
	return total
}

func (p page) awaitReopens(n int, causes ...recovery.Cause) {
	p.t.Helper()
	integration.Eventually(p.t, fmt.Sprintf("%d retries for %v", n, causes), func() error {
		if got := p.reopens(causes...); got < n {
			return fmt.Errorf("there were %d", got)
		}
		return nil
	})
}
