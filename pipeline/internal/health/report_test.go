package health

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

const storedCopyHalt = `{"format":1,"state":"halted","cause":"bad-event","document":{"target":"orders","collection":"m","key":"7"}}`

const storedWarnings = `{"format":1,"state":"running","brief":"Short","standing":["No such collection."],"had_checkpoint":true}`

func TestStoredReportNeverChanges(t *testing.T) {
	for _, stored := range []string{storedHalt, storedCopyHalt, storedWarnings} {
		r, err := Decode(json.RawMessage(stored))
		if again := string(r.Encode()); err != nil || again != stored {
			t.Errorf("%s is stored again as %s, %v", stored, again, err)
		}
	}
	if _, err := Decode(json.RawMessage(`{"format":2}`)); !errors.Is(err, checkpoint.ErrFormat) {
		t.Errorf("a newer format gave %v", err)
	}
}

func FuzzReport(f *testing.F) {
	for _, data := range []string{storedHalt, ``, `null`, `{"format":2}`, `{"event":"x"}`} {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := Decode(data)
		if err != nil {
			if !errors.Is(err, checkpoint.ErrFormat) {
				t.Errorf("%v does not wrap ErrFormat", err)
			}
			return
		}
		again, err := Decode(r.Encode())
		if err != nil || !bytes.Equal(again.Encode(), r.Encode()) {
			t.Errorf("%s is stored again as %s, %v", r.Encode(), again.Encode(), err)
		}
	})
}
