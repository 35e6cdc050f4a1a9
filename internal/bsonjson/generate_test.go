package bsonjson

import (
	"flag"
	"math"
	"math/big"
	"os"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"
)

// TestMain makes the property tests repeatable. -rapid.seed=0 draws a new seed.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func drawText(t *rapid.T) string {
	piece := rapid.OneOf(
		rapid.SampledFrom([]string{"1", "0", ".", "-", "$", `"`, `\`, "{", "\x00", "\xff", "\xed\xa0\x80", "abcdefgh", "true"}),
		rapid.String(),
	)
	return strings.Join(rapid.SliceOfN(piece, 0, 4).Draw(t, "text"), "")
}

func drawName(t *rapid.T) string { return strings.ReplaceAll(drawText(t), "\x00", "") }

func drawDocument(t *rapid.T, depth int) bson.D {
	d := bson.D{}
	for range rapid.IntRange(0, 4).Draw(t, "fields") {
		d = append(d, bson.E{Key: drawName(t), Value: drawValue(t, depth-1)})
	}
	return d
}

// drawValue draws a value of any BSON type, nested at most depth levels.
func drawValue(t *rapid.T, depth int) any {
	n := rapid.Int64().Draw(t, "n")
	kinds := []func() any{
		func() any { return drawText(t) },
		func() any { return int32(n) },
		func() any { return n },
		func() any { return float64(n) / 8 },
		func() any { return math.Float64frombits(uint64(n)) },
		func() any { return rapid.Float64().Draw(t, "double") },
		func() any { return bson.NewDecimal128(rapid.Uint64().Draw(t, "high"), uint64(n)) },
		func() any {
			d, _ := bson.ParseDecimal128FromBigInt(big.NewInt(n), rapid.IntRange(-30, 30).Draw(t, "exponent"))
			return d
		},
		func() any { return bson.DateTime(n) },
		func() any { return bson.ObjectID(rapid.SliceOfN(rapid.Byte(), 12, 12).Draw(t, "id")) },
		func() any { return bson.Binary{Subtype: byte(n), Data: []byte(drawText(t) + "x")} },
		func() any { return bson.Timestamp{T: uint32(n >> 32), I: uint32(n)} },
		func() any { return bson.Regex{Pattern: drawName(t), Options: "imsx"[:n&3]} },
		func() any { return bson.Symbol(drawText(t)) },
		func() any { return bson.JavaScript(drawText(t)) },
		func() any { return rapid.SampledFrom(spellings).Draw(t, "known").value },
	}
	if depth > 0 {
		kinds = append([]func() any{
			func() any { return drawDocument(t, depth) },
			func() any { return bson.A{drawValue(t, depth-1), drawValue(t, depth-1)}[:n&1+1] },
			func() any { return bson.CodeWithScope{Code: "f", Scope: drawDocument(t, depth)} },
		}, kinds...)
	}
	return kinds[rapid.IntRange(0, len(kinds)-1).Draw(t, "kind")]()
}
