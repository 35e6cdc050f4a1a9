package main

import (
	"io"
	"iter"
	"slices"
	"strings"
	"testing"
)

func TestParkedJSONIsLikeOtherJSON(t *testing.T) {
	entries := []parkedJSON{{Number: 1, Reason: "<a>"}, {Number: 2, Target: "b"}}
	for n := range len(entries) + 1 {
		var got, want strings.Builder
		_, err := writeParkedJSON(&got, slices.Values(entries[:n]))
		if err != nil || writeJSON(&want, "parked", entries[:n]) != nil || got.String() != want.String() {
			t.Errorf("got %s (%v), want %s", &got, err, &want)
		}
	}
}

func TestParkedEventsArePrintedAsTheyAreRead(t *testing.T) {
	for _, write := range []func(io.Writer, iter.Seq[parkedJSON]) (int, error){writeParkedTable, writeParkedJSON} {
		var out strings.Builder
		count, err := write(&out, func(yield func(parkedJSON) bool) {
			for read := range 3 * alignedRows {
				if read%alignedRows == 0 && strings.Count(out.String(), "unlucky") != read {
					t.Errorf("%d entries have been read, and not all of them are printed", read)
				}
				yield(parkedJSON{Reason: "unlucky"})
			}
		})
		if err != nil || count != 3*alignedRows {
			t.Errorf("printed %d entries: %v", count, err)
		}
	}
}
