package sinktest_test

import (
	"testing"

	"github.com/tidemark-cdc/tidemark/examples/filesink"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/sinktest"
)

func ExampleRun() {
	// In a test file, this is func TestConformance(t *testing.T).
	_ = func(t *testing.T) {
		sinktest.Run(t, sinktest.Traits{}, func(t *testing.T, reject func(key string) error) sinktest.Store {
			sink := &filesink.Sink{
				Dir: t.TempDir(), Collection: sinktest.Collection,
				Line: func(e *pipeline.Event) (string, error) { return e.Key, reject(e.Key) },
			}
			return sinktest.Store{Open: func() pipeline.Sink { return sink }, Effects: sink.Lines}
		})
	}
}
