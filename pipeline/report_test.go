package pipeline

import (
	"bytes"
	"encoding/json"
	"errors"
	"testing"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// Skip reads a halt that another release stored, so this form must stay readable.
const storedHalt = `{"format":1,"state":"halted","cause":"bad-event","runbook":"Mend it","event":"0:82AB:0","lag_ns":5,"warning":"Late",` +
	`"busy":[{"lane":1,"holder":"backend 42","since":"2026-12-25T09:04:54Z"}],"counters":{"late_lookups":2}}`

func TestStoredReportNeverChanges(t *testing.T) {
	r, err := decodeReport(json.RawMessage(storedHalt))
	if again := string(r.encode()); err != nil || again != storedHalt {
		t.Errorf("stored again as %s, %v", again, err)
	}
	if _, err := decodeReport(json.RawMessage(`{"format":2}`)); !errors.Is(err, checkpoint.ErrFormat) {
		t.Errorf("a newer format gave %v", err)
	}
}

func FuzzReport(f *testing.F) {
	for _, data := range []string{storedHalt, ``, `null`, `{"format":2}`, `{"event":"x"}`} {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := decodeReport(data)
		if err != nil {
			if !errors.Is(err, checkpoint.ErrFormat) {
				t.Errorf("%v does not wrap ErrFormat", err)
			}
			return
		}
		again, err := decodeReport(r.encode())
		if err != nil || !bytes.Equal(again.encode(), r.encode()) {
			t.Errorf("%s is stored again as %s, %v", r.encode(), again.encode(), err)
		}
	})
}
