package mapper_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const samplesPerCheck = 150

// sample is one input, as the document holds it and as Postgres is given it.
type sample struct {
	value any
	text  string
}

func stringSample(text string) sample { return sample{text, text} }

// agree checks that a column converts generated values as Postgres does. reference is an SQL expression of the sample's
// text, x. It gives NULL for a value that the column must reject. agree returns how many there were of those.
func (r *reader) agree(t *testing.T, spec mapping.Spec, reference string, generate func() sample) (rejected int) {
	t.Helper()
	spec.ID = mapping.IDBigint
	m := must(mapper.Compile(spec))
	var texts []string
	var all mapper.Rows
	for id := range samplesPerCheck {
		s := generate()
		texts = append(texts, s.text)
		if rows, _, err := rowsOf(m, doc("_id", id, "v", s.value)); err == nil {
			all = mapper.Rows{Data: append(all.Data, rows[0].Data...), Count: all.Count + 1}
		}
	}
	got := map[string]string{}
	for _, line := range r.read(t, m.Tables()[0], all) {
		id, value, _ := strings.Cut(line, "|")
		got[id] = value
	}
	query := "select coalesce((" + reference + ")::text, 'rejected') from unnest($1::text[]) with ordinality s (x, n) order by n"
	for id, want := range must(pgx.CollectRows(must(r.conn.Query(t.Context(), query, texts)), pgx.RowTo[string])) {
		if value := cmp.Or(got[strconv.Itoa(id)], "rejected"); value != want {
			t.Errorf("%+v of %s: got %s, and Postgres gives %s", spec.Columns[0], texts[id], value, want)
		}
	}
	if all.Count == 0 {
		t.Errorf("%+v rejects every sample", spec.Columns[0])
	}
	return samplesPerCheck - all.Count
}

// generatedConversions holds each conversion against Postgres's own.
func (r *reader) generatedConversions(t *testing.T) {
	random := rand.New(rand.NewPCG(18, 0))
	r.generatedZones(t, random)
	r.generatedUnits(t, random)
	r.generatedFormats(t, random)
	r.generatedNarrowNumbers(t, random)
	r.generatedUUIDsAndObjectIDs(t, random)
}

// nearClockChange returns a time that is usually within two hours of a change of the zone's offset. It keeps to years
// whose rules are settled, because Postgres may have another version of the zone database.
func nearClockChange(random *rand.Rand, zone *time.Location) time.Time {
	at := time.Date(1986, 1, 1, 0, 0, 0, 0, zone).AddDate(0, 0, random.IntN(36*365))
	if change, _ := at.ZoneBounds(); !change.IsZero() && random.IntN(4) > 0 {
		at = change
	}
	return at.Add(time.Duration(random.IntN(17)-8)*15*time.Minute - time.Duration(random.IntN(2))*time.Millisecond)
}

func (r *reader) generatedZones(t *testing.T, random *rand.Rand) {
	// Lord Howe moves its clocks by half an hour, São Paulo did so at midnight, Dublin counts winter as the exception, and
	// Apia once skipped a day.
	for _, name := range []string{"Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Sao_Paulo", "Europe/Dublin", "Pacific/Apia"} {
		zone, inZone := must(time.LoadLocation(name)), " at time zone '"+name+"'"
		date := func() sample {
			at := nearClockChange(random, zone)
			return sample{at, at.UTC().Format(time.RFC3339Nano)}
		}
		r.agree(t, columnV("type: timestamp, zone: "+name), "x::timestamptz"+inZone, date)
		r.agree(t, columnV("type: date, zone: "+name), "(x::timestamptz"+inZone+")::date", date)

		// Postgres picks an instant for any local time. This counts the instants near it at which the clocks show that time.
		once := fmt.Sprintf(`select min(i) from generate_series(-4, 4) d, lateral (select x::timestamp%s + d * interval '30 minutes') c (i)
			where i%[1]s = x::timestamp having count(*) = 1`, inZone)
		rejected := r.agree(t, columnV("type: timestamptz, zone: "+name), once, func() sample {
			at := nearClockChange(random, zone)
			_, offset := at.Add(time.Duration(random.IntN(2)*6-3) * time.Hour).Zone() // This may be the offset from across the change.
			return stringSample(at.In(time.FixedZone("", offset)).Format("2006-01-02 15:04:05.999"))
		})
		if rejected == 0 {
			t.Errorf("no sample was a local time that %s skips or has twice", name)
		}
	}
}

func (r *reader) generatedUnits(t *testing.T, random *rand.Rand) {
	for unit, microsEach := range map[mapping.Unit]string{"s": "1000000", "ms": "1000", "us": "1", "ns": "0.001"} {
		// Each unit has a generator of its own, so that the order of the map does not change the samples.
		random := rand.New(rand.NewPCG(uint64(len(microsEach)), 0))
		count := func() sample {
			whole := random.Int64N(8e9) - 4e9
			if unit != mapping.UnitSeconds {
				whole = whole*100 + random.Int64N(100)
			}
			text := fmt.Sprintf("%d.%s", whole, strconv.Itoa(1e8 + random.IntN(1e8))[1:2+random.IntN(8)])
			double := must(strconv.ParseFloat(text, 64))
			return []sample{
				{whole, strconv.FormatInt(whole, 10)}, {dec(text), text}, stringSample(text), {double, strconv.FormatFloat(double, 'f', -1, 64)},
			}[random.IntN(4)]
		}
		micros := "x::numeric * " + microsEach
		rounded := "timestamptz 'epoch' + (floor(" + micros + " + 0.5) || ' microseconds')::interval"
		r.agree(t, columnV("type: timestamptz, round: true, unit: "+string(unit)), rounded, count)
		r.agree(t, columnV("type: timestamptz, unit: "+string(unit)), "case when "+micros+" % 1 = 0 then "+rounded+" end", func() sample {
			if random.IntN(2) == 0 {
				return sample{int32(-5000), "-5000"}
			}
			return count()
		})
	}
	r.agree(t, columnV("type: timestamptz, round: true"), "x::timestamptz", func() sample {
		// Postgres rounds in floating point, so it has no exact rule for half a microsecond, and the last digit is never 0.
		return stringSample(time.Unix(random.Int64N(8e9)-4e9, random.Int64N(1e8)*10+1).UTC().Format(time.RFC3339Nano))
	})
}

func (r *reader) generatedFormats(t *testing.T, random *rand.Rand) {
	for _, f := range []struct{ strftime, goLayout, postgres string }{
		{"%d/%m/%Y", "02/01/2006", "DD/MM/YYYY"},
		{"%-m/%-d/%Y %I:%M %p", "1/2/2006 03:04 PM", "MM/DD/YYYY HH12:MI AM"},
		{"%Y%m%d%H%M%S", "20060102150405", "YYYYMMDDHH24MISS"},
		{"%Y-%j %R", "2006-002 15:04", "YYYY-DDD HH24:MI"},
		{"%a, %d %b %Y %T %z", "Mon, 02 Jan 2006 15:04:05 -0700", "Dy, DD Mon YYYY HH24:MI:SS TZHTZM"},
		{"%B %e, %Y %T.%f", "January _2, 2006 15:04:05.000000", "FMMonth DD, YYYY HH24:MI:SS.US"},
	} {
		r.agree(t, columnV("type: timestamptz, zone: UTC, format: '"+f.strftime+"'"), "to_timestamp(x, '"+f.postgres+"')", func() sample {
			zone := time.FixedZone("", []int{-12600, 0, 3600, 20700}[random.IntN(4)])
			return stringSample(time.UnixMicro(random.Int64N(8e15) - 4e15).In(zone).Format(f.goLayout))
		})
	}
}

func (r *reader) generatedNarrowNumbers(t *testing.T, random *rand.Rand) {
	decimal := func() sample {
		text := fmt.Sprintf("%d.%d", random.IntN(80000)-40000, []int{0, 5, 25, random.IntN(1e5)}[random.IntN(4)])
		return []sample{{dec(text), text}, stringSample(text), {must(strconv.ParseFloat(text, 64)), text}}[random.IntN(3)]
	}
	const inRange = "round(x::numeric) between -32768 and 32767"
	r.agree(t, columnV("type: smallint, round: true"), "case when "+inRange+" then x::numeric::smallint end", decimal)
	r.agree(t, columnV("type: smallint"), "case when "+inRange+" and x::numeric % 1 = 0 then x::numeric::smallint end", decimal)
	r.agree(t, columnV("type: real, round: true"), "x::real", decimal)
	r.agree(t, columnV("type: real"), "case when x::real::text::numeric = x::numeric or x::real::float8 = x::float8 then x::real end", decimal)
	r.agree(t, columnV("type: real, round: true"), "x::float8::real", func() sample {
		double := math.Ldexp(random.NormFloat64(), random.IntN(200)-100)
		return sample{double, strconv.FormatFloat(double, 'g', -1, 64)}
	})
}

func (r *reader) generatedUUIDsAndObjectIDs(t *testing.T, random *rand.Rand) {
	randomBytes := func(n int) []byte {
		data := make([]byte, n)
		for i := range data {
			data[i] = byte(random.Uint32())
		}
		return data
	}
	// Each order lists the stored bytes, as hex digits, in the sequence in which a UUID has them.
	for _, c := range []struct{ driver, order string }{{"java", "76543210fedcba98"}, {"csharp", "3210547689abcdef"}, {"python", "0123456789abcdef"}} {
		reordered := `select string_agg(substr(x, 1 + 2 * ('x' || at)::bit(4)::int, 2), '' order by i)::uuid
			from regexp_split_to_table('` + c.order + `', '') with ordinality o (at, i)`
		r.agree(t, must(parseTable("columns: {v: uuid}, legacy_uuid: "+c.driver)), reordered, func() sample {
			data := randomBytes(16)
			return sample{bson.Binary{Subtype: bson.TypeBinaryUUIDOld, Data: data}, fmt.Sprintf("%x", data)}
		})
	}
	r.agree(t, columnV("type: timestamptz"), "to_timestamp(('x' || left(x, 8))::bit(32)::bigint)", func() sample {
		id := bson.ObjectID(randomBytes(12))
		return sample{id, id.Hex()}
	})
}
