package pipeline

import (
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
)

// Warner is a Lease that knows of problems which slow its stream down or put it at risk, such as a quota.
type Warner interface {
	// Warnings returns the present problems, each with its remedy and with nothing from a document. It is called
	// before each renewal of the lease, and must do no I/O. A text is logged when it first appears.
	Warnings() []string
}

// sinkWarnings passes a Warner's warnings on. It is not safe for concurrent use.
type sinkWarnings struct{ last []string }

// addTo adds the lease's warnings to a report, and logs the new ones.
func (w *sinkWarnings) addTo(report *health.Report, s *stream, lease Lease) {
	warner, ok := lease.(Warner)
	if !ok {
		return
	}
	warnings := warner.Warnings()
	for _, warning := range warnings {
		if !slices.Contains(w.last, warning) {
			s.log.Warn(warning)
		}
	}
	w.last = warnings
	report.Warning = strings.TrimSpace(report.Warning + " " + strings.Join(warnings, " "))
}
