package mapper_test

import (
	"encoding/binary"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// unixMicros returns the time that a mapping, whose one column is the timestamptz v, makes of a string.
func unixMicros(m *mapper.Mapping, text string) (micros int64, accepted bool) {
	rows, _, err := rowsOf(m, doc("v", text))
	if err != nil {
		return 0, false
	}
	return int64(binary.BigEndian.Uint64(rows[0].Data[len(rows[0].Data)-8:])) + 946684800e6, true
}

// No format and no string cause a panic. Where package time has the same layout, it accepts every string that the format
// does, and gives the same time.
func FuzzFormats(f *testing.F) {
	goLayouts := map[string]string{
		"%d/%m/%Y": "2/1/2006", "%Y%m%d%H%M%S": "20060102150405", "%a %b %d %Y %T": "Mon Jan 2 2006 15:4:5", "%F %H:%M:%S.%f": "2006-1-2 15:4:5.9",
	}
	for format, layout := range goLayouts {
		f.Add(format, time.Unix(1538414224, 5e8).UTC().Format(layout))
	}
	f.Add("%%%-e %B %Y %r %:z", "% 1 May 2018 12:00:00 am -01:30")
	f.Fuzz(func(t *testing.T, format, text string) {
		m, err := mapper.Compile(mapping.Spec{Columns: []mapping.Column{{Name: "v", Type: mapping.TypeTimestamptz, Zone: "UTC", Format: format}}})
		if err != nil {
			return
		}
		got, accepted := unixMicros(m, text)
		if layout := goLayouts[format]; accepted && layout != "" {
			if want, err := time.Parse(layout, text); err != nil || got != want.UnixMicro() {
				t.Errorf("%q as %q is %d, and package time gives %v, %v", text, format, got, want, err)
			}
		}
	})
}

// A count of seconds is rounded to the nearest microsecond, and to the later one if two are as near.
func FuzzCountsSince1970(f *testing.F) {
	for _, text := range []string{"0", "-0.0000005", "-1.00000051", "1538414224.9999995", "15e8", "-1e-20"} {
		f.Add(text)
	}
	m := must(mapper.Compile(columnV("type: timestamptz, unit: s, round: true")))
	f.Fuzz(func(t *testing.T, text string) {
		got, accepted := unixMicros(m, text)
		_, exponent, _ := strings.Cut(strings.ToLower(text), "e")
		if !accepted || len(exponent) > 4 { // Package big is slow with large exponents.
			return
		}
		exact, isNumber := new(big.Rat).SetString(text)
		if !isNumber { // It is an ISO 8601 string.
			return
		}
		exact.Add(exact.Mul(exact, big.NewRat(1e6, 1)), big.NewRat(1, 2))
		if want := new(big.Int).Div(exact.Num(), exact.Denom()); got != want.Int64() {
			t.Errorf("%q is %d, want %s", text, got, want)
		}
	})
}
