package main

import (
	"fmt"
	"io"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// writeTargets writes the lines of a table with the counts of each stream's targets. The writer aligns its columns.
func writeTargets(table io.Writer, statuses []pipeline.Status) {
	header := "\nTARGET\tOF STREAM\tAPPLIED\tCOPIED\tPARKED\n"
	for _, s := range statuses {
		for _, t := range s.Targets {
			fmt.Fprintf(table, "%s%s\t%s\t%d\t%d\t%d\n", header, printable(t.Name), s.Name, t.Applied, t.Copied, t.Parked)
			header = ""
		}
	}
}

// parkedNotes says why the events of each of a stream's targets are parked.
func parkedNotes(s pipeline.Status) (notes []string) {
	for _, t := range s.Targets {
		for _, r := range t.Reasons {
			notes = append(notes, fmt.Sprintf("%s: %s parked for %s: %s", s.Name, countOf(r.Events, "event"), t.Name, r.Reason))
		}
	}
	return notes
}
