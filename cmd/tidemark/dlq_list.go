package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"text/tabwriter"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// alignedRows is how many lines of the table are held back in order to align their columns.
const alignedRows = 1000

// parkedJSON describes a parked event. Of its document, it shows only the _id.
type parkedJSON struct {
	Stream      string      `json:"stream"`
	Number      int64       `json:"number"`
	Target      string      `json:"target,omitempty"`
	Op          pipeline.Op `json:"op"`
	Database    string      `json:"database"`
	Collection  string      `json:"collection"`
	ID          string      `json:"id"`
	ClusterTime string      `json:"cluster_time"`
	Reason      string      `json:"reason"`
	At          time.Time   `json:"parked_at"`
}

// listParked prints the streams' parked events as it reads them, since there may be any number. If a stream cannot be
// read, it goes on with the next.
func listParked(ctx context.Context, out io.Writer, streams []stream, asJSON bool) (failures error) {
	entries := func(yield func(parkedJSON) bool) {
		for _, s := range streams {
			for p, err := range pipeline.ReadParked(ctx, s.name, s.sink) {
				if err != nil {
					failures = errors.Join(failures, err)
					break
				}
				e := p.Event
				entry := parkedJSON{
					s.name, p.Number, p.Target, e.Op, e.Namespace.Database, e.Namespace.Collection, e.Key, e.ClusterTime.String(), p.Reason, p.At.UTC(),
				}
				if !yield(entry) {
					return
				}
			}
		}
	}
	buffered, write := bufio.NewWriter(out), writeParkedTable
	if asJSON {
		write = writeParkedJSON
	}
	count, err := write(buffered, entries)
	if count == 0 && failures == nil && !asJSON {
		fmt.Fprintln(buffered, "Nothing is parked.")
	}
	if err == nil {
		err = buffered.Flush()
	}
	return errors.Join(failures, err)
}

func writeParkedTable(out io.Writer, entries iter.Seq[parkedJSON]) (count int, err error) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for e := range entries {
		if count == 0 {
			fmt.Fprintln(table, "STREAM\tNUMBER\tPARKED\tOP\tCOLLECTION\tID\tREASON")
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\t%s\n",
			e.Stream, e.Number, e.At.Format(time.RFC3339), e.Op, printable(e.Collection), printable(e.ID), printable(e.Reason))
		count++
		if count%alignedRows == 0 {
			if err := table.Flush(); err != nil {
				return count, err
			}
		}
	}
	return count, table.Flush()
}

// writeParkedJSON prints what writeJSON would, one entry at a time.
func writeParkedJSON(out io.Writer, entries iter.Seq[parkedJSON]) (count int, err error) {
	var entry bytes.Buffer
	encoder := json.NewEncoder(&entry)
	encoder.SetIndent("    ", "  ")
	encoder.SetEscapeHTML(false)
	fmt.Fprint(out, "{\n  \"parked\": [")
	separator, end := "", "]\n}\n"
	for e := range entries {
		entry.Reset()
		if err := encoder.Encode(e); err != nil {
			return count, err
		}
		if _, err := fmt.Fprintf(out, "%s\n    %s", separator, bytes.TrimSpace(entry.Bytes())); err != nil {
			return count, err
		}
		count, separator, end = count+1, ",", "\n  ]\n}\n"
	}
	_, err = fmt.Fprint(out, end)
	return count, err
}
