package monitor_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/tidemark-cdc/tidemark/monitor"
)

// A Monitor is an http.Handler. It is not ready until a stream runs with its Option, as in
// pipeline.Run(ctx, name, source, sink, m.Option()).
func Example() {
	m := monitor.New()

	mux := http.NewServeMux()
	mux.Handle("/cdc/", http.StripPrefix("/cdc", m))

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/cdc/readyz", nil))
	fmt.Print(response.Code, " ", response.Body)
	// Output: 503 no stream is running
}
