package monitored

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
)

func TestServiceShowsItsStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		service := Service{Mux: http.NewServeMux(), Registry: registry, Provider: noop.NewTracerProvider()}
		sim.New(t).Process("a").RunCommand(service.Run)
		time.Sleep(time.Second)
		w := httptest.NewRecorder()
		service.Mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/tidemark/readyz", nil))
		if n, err := testutil.GatherAndCount(registry, "tidemark_lag_seconds"); w.Code != http.StatusOK || n != 1 || err != nil {
			t.Errorf("/readyz is %d %s, and there are %d series of lag: %v", w.Code, w.Body, n, err)
		}
	})
}
