package mapper_test

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// For any bytes and any path, AppendRows returns either an error or well-formed rows.
func FuzzRows(f *testing.F) {
	for i, c := range values {
		if document := doc("a", c.value, "b", []any{doc("c", c.value)}); len(document) < 1000 {
			f.Add([]byte(document), []string{"a", "b.c", "b.0.c"}[i%3], uint8(i))
		}
	}
	types := mapper.Types()
	f.Fuzz(func(t *testing.T, document []byte, path string, n uint8) {
		column := mapping.Column{Name: "v", Path: path, Type: types[int(n>>2)%len(types)] + []mapping.Type{"", "[]"}[n&1]}
		m, err := mapper.Compile(mapping.Spec{Columns: []mapping.Column{column}, Children: child("b", []string{"d jsonb .", "m text m sha256"}[n>>1&1])})
		if err != nil {
			return
		}
		rows := make([]mapper.Rows, 2)
		_, err = m.AppendRows(rows, []byte("\x00\x00\x00\x011"), document, nil)
		for i, r := range rows {
			rest := r.Data
			for range r.Count {
				rest = rest[2:]
				for range m.Tables()[i].Columns {
					rest = rest[4+max(0, int32(binary.BigEndian.Uint32(rest))):]
				}
			}
			if len(rest) > 0 || err != nil && r.Count > 0 {
				t.Errorf("%d rows and %d more bytes, after %v", r.Count, len(rest), err)
			}
		}
	})
}

// If both the mapper and package time parse a string as a time, they must agree on the instant.
func FuzzStrings(f *testing.F) {
	for _, c := range values {
		if s, ok := c.value.(string); ok && len(s) < 100 {
			f.Add(s)
		}
	}
	m := must(mapper.Compile(mapping.Spec{Columns: columns("v timestamptz")}))
	f.Fuzz(func(t *testing.T, s string) {
		document := doc("v", s)
		v := document.Lookup("v")
		if typeAccepts(mapping.TypeInteger, v) && !typeAccepts(mapping.TypeDouble, v) || typeAccepts(mapping.TypeNumeric, v) && typeAccepts(mapping.TypeDate, v) {
			t.Errorf("the types disagree about %q", s)
		}
		rows, _, err := rowsOf(m, document)
		if want, parseErr := time.Parse(time.RFC3339Nano, s); err == nil && parseErr == nil {
			if got := int64(binary.BigEndian.Uint64(rows[0].Data[len(rows[0].Data)-8:])) + 946684800e6; got != want.UnixMicro() {
				t.Errorf("%q is %d, want %d", s, got, want.UnixMicro())
			}
		}
	})
}
