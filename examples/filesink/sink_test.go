package filesink_test

import (
	"path/filepath"
	"testing"

	"github.com/tidemark-cdc/tidemark/examples/filesink"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/sinktest"
)

func TestConformance(t *testing.T) {
	sinktest.Run(t, sinktest.Traits{}, func(t *testing.T, reject func(key string) error) sinktest.Store {
		sink := &filesink.Sink{
			Dir: filepath.Join(t.TempDir(), "out"), Collection: sinktest.Collection,
			Line: func(e *pipeline.Event) (string, error) { return e.Key, reject(e.Key) },
		}
		// This sink remembers nothing, so one value can stand for every process.
		return sinktest.Store{Open: func() pipeline.Sink { return sink }, Effects: sink.Lines}
	})
}
