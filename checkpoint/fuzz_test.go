package checkpoint_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"testing"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

func FuzzPosition(f *testing.F) {
	for _, text := range []string{"0::0", "2:82ab:1", "01:FF:002", "1:2", "1:F:3"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var p, again checkpoint.Position
		if p.UnmarshalText(text) != nil {
			p = p.At(text) // any bytes can be an order
		}
		written, _ := p.MarshalText()
		if err := again.UnmarshalText(written); err != nil || again != p {
			t.Errorf("%s reads back as %s, %v", written, again, err)
		}
	})
}

func FuzzTime(f *testing.F) {
	for _, text := range []string{"0.0", "4294967295.4294967295", "01.010", "1.2.3"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var at, again checkpoint.Time
		if at.UnmarshalText(text) != nil {
			return
		}
		written, _ := at.MarshalText()
		if err := again.UnmarshalText(written); err != nil || again != at {
			t.Errorf("%s reads back as %s, %v", written, again, err)
		}
	})
}

func FuzzLane(f *testing.F) {
	for _, data := range []string{fullLane, leastLane, `{"format":2}`, `null`, `[`} {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var lane, again checkpoint.Lane
		if err := lane.UnmarshalJSON(data); err != nil {
			if !errors.Is(err, checkpoint.ErrFormat) {
				t.Errorf("%v would be retried for ever: it does not wrap ErrFormat", err)
			}
			return
		}
		if lane.Of < 1 || lane.Checkpoint.Position.IsZero() {
			t.Errorf("accepted %+v", lane)
		}
		first, errFirst := json.Marshal(lane)
		errRead := json.Unmarshal(first, &again)
		second, errSecond := json.Marshal(again)
		if err := errors.Join(errFirst, errRead, errSecond); err != nil || !bytes.Equal(first, second) {
			t.Errorf("%s is stored again as %s, %v", first, second, err)
		}
	})
}
