package monitor

import (
	"fmt"
	"net/http"
	"sync"

	"github.com/tidemark-cdc/tidemark/docs"
)

var runbooks = sync.OnceValue(docs.Runbooks)

// addRunbooks serves each runbook as text at runbooks/CAUSE, so that the page's links need no other host and match this release.
func addRunbooks(routes map[string]http.Handler) {
	for _, r := range runbooks() {
		routes["runbooks/"+string(r.Cause)] = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			fmt.Fprintf(w, "# %s\n\n%s\n\n## %s\n\n%s\n", r.Cause, r.Text, r.Group, r.GroupText)
		})
	}
}
