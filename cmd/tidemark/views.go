package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/views"
)

func projectorOfView(view config.View) postgres.Projector {
	options := []views.Option{views.Key(view.Key...), views.Every(view.Every)}
	if view.Full {
		options = append(options, views.FullRefresh())
	}
	for _, index := range view.Indexes {
		options = append(options, views.Index(index...))
	}
	return views.New(identifier(view.Schema, view.Name), view.SQL, options...)
}

func (s stream) hasView(name string) bool {
	viewer, ok := s.sink.(pipeline.Viewer)
	return ok && slices.ContainsFunc(viewer.Views(), func(v pipeline.View) bool { return v.Name == name })
}

// viewNotes describes each of the stream's views in a line of the status.
func viewNotes(s pipeline.Status) (notes []string) {
	for _, v := range s.Views {
		facts := []string{"incremental", string(v.Freshness)}
		if v.Full {
			facts[0] = "full"
		}
		if v.Full && !v.Refreshed.IsZero() {
			facts = append(facts, "refreshed at "+v.Refreshed.UTC().Format(time.RFC3339))
		}
		note := fmt.Sprintf("%s: view %s: %s", s.Name, v.Name, strings.Join(facts, ", "))
		if v.Failure != "" {
			note += ": " + v.Failure
		}
		notes = append(notes, note)
	}
	return notes
}
