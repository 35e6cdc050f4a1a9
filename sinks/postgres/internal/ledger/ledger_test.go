package ledger

import (
	"errors"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

func TestDecodeRejectsNewerAndMalformedRecords(t *testing.T) {
	var r reservation
	if err := Decode([]byte(`{"format":1,"cluster":"one"}`), &r, 1, "the record"); err != nil || r.Cluster != "one" {
		t.Errorf("read %+v with the error %v", r, err)
	}
	for stored, want := range map[string]string{
		`{"format":2}`:              "the record: a newer tidemark wrote it (format 2)",
		`{"cluster":[],"format":2}`: "the record: a newer tidemark wrote it (format 2)",
		`{"cluster":[],"format":1}`: "the record: json",
		`{`:                         "the record: ",
	} {
		err := Decode([]byte(stored), new(reservation), 1, "the record")
		if !errors.Is(err, checkpoint.ErrFormat) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", stored, err, want)
		}
	}
}
