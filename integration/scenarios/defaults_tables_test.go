package scenarios

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestTablesAreSafeByDefault(t *testing.T) {
	base, rs := newWorld(t)
	for name, scenario := range map[string]func(*world){
		"a mask needs a key":               aMaskNeedsAKey,
		"a key file's bytes":               aKeyFileIsUsedAsItIs,
		"a table masked with a key's text": aTableKeepsTheKeyThatMaskedIt,
		"the document key":                 theDocumentKeyIsAnotherMapping,
		"rounding halts":                   roundingHaltsUntilItIsAllowed,
		"every column that rounds":         noColumnChangesAValueUnasked,
		"init over whole totals":           initsFileTakesAFractionAndHalts,
	} {
		t.Run(name, func(t *testing.T) { scenario(worldOn(t, rs, base.pg)) })
	}
}

func aMaskNeedsAKey(w *world) {
	const keys = `
		tables:
		  pins: {columns: {pin: {type: text, mask: sha256}}}`
	w.put("pins", bson.M{"_id": 1, "pin": "1234"})
	w.wantText(w.runFile(w.mappedFile("halt", keys), 2, "run", "--once"), "tables.pins.columns.pin.mask", "mask_key", "mask: unkeyed_sha256")
	w.runFile(w.mappedFile("halt", strings.Replace(keys, "sha256", "unkeyed_sha256", 1)), 0, "run", "--once")
	w.wantRows(`select pin from pins`, fmt.Sprintf("(%x)", sha256.Sum256([]byte("1234"))))

	keyed := w.mappedFile("halt", "\n\t\tmask_key: ${MASK_KEY}"+keys)
	w.wantText(w.runFile(keyed, 4, "run", "--once"), "#mapping-changed")
	w.runFile(keyed, 0, "rebuild", "readmodel.pins")
	w.wantRows(`select pin from pins`, keyedDigestRow("pepper", "1234"))

	mirror := postgres.Mirror("pins", pgx.Identifier{"pins"},
		postgres.Mapped(mapping.Spec{Columns: []mapping.Column{{Name: "pin", Type: mapping.TypeText, Mask: mapping.MaskSHA256}}}))
	w.wantText(fmt.Sprint(postgres.New(w.pg.Pool(), mirror).Prepare(w.t.Context())), "Mapping.MaskKey", "MaskUnkeyedSHA256")
}

func keyedDigestRow(key, text string) string {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(text))
	return fmt.Sprintf("(%x)", mac.Sum(nil))
}

// fileWithKeyFile returns a configuration that masks the field pin of a collection with the key in a file.
func (w *world) fileWithKeyFile(collection, key string) string {
	path := filepath.Join(w.t.TempDir(), "key")
	w.must(os.WriteFile(path, []byte(key), 0o600))
	return w.mappedFile("halt", fmt.Sprintf(`
		mask_key: {file: %q}
		tables:
		  %s: {columns: {pin: {type: text, mask: sha256}}}`, path, collection))
}

func aKeyFileIsUsedAsItIs(w *world) {
	const key = "\xff\xfe\x00\xd8 random bytes"
	w.put("raw_keyed", bson.M{"_id": 1, "pin": "1234"})
	w.runFile(w.fileWithKeyFile("raw_keyed", key), 0, "run", "--once")
	w.put("raw_keyed", bson.M{"_id": 2, "pin": "1234"})
	w.runFile(w.fileWithKeyFile("raw_keyed", key), 0, "run", "--once")
	w.wantRows(`select distinct pin from raw_keyed`, keyedDigestRow(key, "1234"))
}

// The first release read the file in UTF-16 as the text abc, and so stored just what the first run stores.
func aTableKeepsTheKeyThatMaskedIt(w *world) {
	w.put("text_keyed", bson.M{"_id": 1, "pin": "1234"})
	w.runFile(w.fileWithKeyFile("text_keyed", "abc"), 0, "run", "--once")

	w.put("text_keyed", bson.M{"_id": 2, "pin": "1234"})
	out := w.runFile(w.fileWithKeyFile("text_keyed", "\xff\xfea\x00b\x00c\x00\r\x00\n\x00"), 0, "run", "--once")
	w.wantText(out, "masked with its text and not its bytes")
	w.wantRows(`select count(*) from text_keyed`, "(2)")
	w.wantRows(`select distinct pin from text_keyed`, keyedDigestRow("abc", "1234"))

	w.wantText(w.runFile(w.fileWithKeyFile("text_keyed", "\xff\xfex\x00"), 4, "run", "--once"), "#mapping-changed")

	// Without the ledger, no key is guessed, and the exit code is an outage's.
	w.file.PostgresURL = "host=" + w.t.TempDir()
	w.wantText(w.runFile(w.fileWithKeyFile("text_keyed", "\xff\xfex\x00"), 1, "run", "--once"), "mask_key", "the ledger cannot be read")
}

func theDocumentKeyIsAnotherMapping(w *world) {
	w.put("keyed", bson.M{"_id": 1})
	w.runFile(w.mappedFile("halt", "\n\t\ttables: {keyed: {}}"), 0, "run", "--once")
	whole := w.mappedFile("halt", "\n\t\ttables: {keyed: {id: document_key}}")
	w.wantText(w.runFile(whole, 4, "run", "--once"), "#mapping-changed")
	w.runFile(whole, 0, "rebuild", "readmodel.keyed")
	w.put("keyed", bson.M{"_id": 2})
	w.runFile(whole, 0, "run", "--once")
	wantValue(w, `select string_agg(id, ' ' order by id) from keyed`, `{"_id":1} {"_id":2}`)
}

func roundingHaltsUntilItIsAllowed(w *world) {
	w.sql(`create table prices (id text primary key, total numeric(10,2), at timestamptz(0))`)
	const round = ", round: true"
	file := func(total, at string) string {
		return w.mappedFile("halt", fmt.Sprintf(`
		tables:
		  prices: {columns: {total: {type: numeric%s}, at: {type: timestamptz%s}}}`, total, at))
	}
	w.put("prices", bson.M{"_id": 1, "total": 19.9})
	w.runFile(file("", ""), 0, "run", "--once")

	w.put("prices", bson.M{"_id": 2, "total": 19.999, "at": time.Date(2026, 12, 31, 23, 59, 59, 6e8, time.UTC)})
	w.wantText(w.runFile(file("", ""), 4, "run", "--once"), "19.999", "numeric(10,2)", "round: true", "#bad-event")
	w.wantText(w.runFile(file(round, ""), 4, "run", "--once"), "timestamp(0) with time zone", "round: true")
	w.runFile(file(round, round), 0, "run", "--once")
	w.wantRows(`select id, total, at = '2027-01-01Z' from prices`, "(1,19.90,) (2,20.00,t)")
	w.runFile(file(round, round), 0, "verify")
	w.runFile(file("", round), 3, "verify")
}

func noColumnChangesAValueUnasked(w *world) {
	const fine = "2026-01-02T03:04:05.1236Z"
	columns := []struct {
		stored, mapped string
		exact, changed any
		rounded        string
	}{
		{"numeric(10,2)", "numeric", "19.9900", "-0.005", "-0.01"},
		{"numeric(10)", "numeric", 1e3, 0.5, "1"},
		{"numeric(10,-2)", "bigint", 1200, 1250, "1300"},
		{"numeric(10,-1)", "integer", 0, -15, "-20"},
		{"numeric(10,2)[]", "numeric[]", bson.A{1.5, nil, "NaN"}, bson.A{1.5, 1.555}, "{1.50,1.56}"},
		{"price", "numeric", 1.25, 1.255, "1.26"},
		{"prices_list", "numeric[]", bson.A{1.25}, bson.A{1.255}, "{1.26}"},
		{"timestamptz(3)", "timestamptz", time.UnixMilli(-1), fine, "2026-01-02 03:04:05.124+00"},
		{"timestamptz(0)[]", "timestamptz[]", bson.A{time.Unix(1, 0)}, bson.A{fine}, `{"2026-01-02 03:04:05+00"}`},
		{"varchar(3)", "text", "äö ", "äö  ", "äö "},
		{"varchar(3)[]", "text[]", bson.A{"abc"}, bson.A{"abc "}, "{abc}"},
		{"code[]", "text[]", bson.A{"abc"}, bson.A{"abc "}, "{abc}"},
		{"char(3)", "text", "ab", "ab ", "ab"},
	}
	var definitions, mappings []string
	exact := bson.M{}
	for i, c := range columns {
		definitions = append(definitions, fmt.Sprintf("c%d %s", i, c.stored))
		mappings = append(mappings, fmt.Sprintf("c%d: {type: %qROUND}", i, c.mapped))
		exact[fmt.Sprint("c", i)] = c.exact
		changed := bson.M{fmt.Sprint("c", i): c.changed}
		w.put("narrow", bson.M{"_id": fmt.Sprint("p", i), "v": changed}, bson.M{"_id": fmt.Sprint("c", i), "items": bson.A{changed}})
	}
	// The last _id would be cut to the one before it.
	w.put("narrow", bson.M{"_id": "exact", "v": exact, "items": bson.A{exact}}, bson.M{"_id": "exact "})
	w.sql(fmt.Sprintf(`create domain cents as numeric(10,2); create domain price as cents; create domain prices_list as numeric(10,2)[];
		create domain code as varchar(3);
		create table narrow (id varchar(5) primary key, %s);
		create table narrow_items (parent_id text, position integer, %[1]s, primary key (parent_id, position))`, strings.Join(definitions, ", ")))
	inChild := strings.Join(mappings, ", ")
	inParent := regexp.MustCompile(`(c\d+): \{`).ReplaceAllString(inChild, "$1: {path: v.$1, ")
	file := func(round string) string {
		return strings.ReplaceAll(w.mappedFile("park", fmt.Sprintf(`
		tables:
		  narrow: {id: string, columns: {%s}, children: {narrow_items: {path: items, columns: {%s}}}}`, inParent, inChild)), "ROUND", round)
	}

	w.runFile(file(""), 0, "run", "--once")
	w.wantRows(`select id, position from narrow full join narrow_items on parent_id = id`, "(exact,0)")
	if got := strings.Count(w.runFile(file(""), 0, "dlq", "list", "--json"), "round: true"); got != 2*len(columns) {
		w.t.Fatalf("%d parked events name round: true, want %d", got, 2*len(columns))
	}

	w.runFile(file(", round: true"), 0, "dlq", "retry")
	w.wantText(w.runFile(file(", round: true"), 0, "dlq", "list"), "character varying(5)")
	for i, c := range columns {
		inUTC := func(table, which string) string {
			return fmt.Sprintf(`select (select c%d::text from %s where %s and set_config('timezone', 'UTC', true) = 'UTC')`, i, table, which)
		}
		wantValue(w, inUTC("narrow", fmt.Sprintf("id = 'p%d'", i)), c.rounded)
		wantValue(w, inUTC("narrow_items", fmt.Sprintf("parent_id = 'c%d'", i)), c.rounded)
	}
	_, err := w.db.Collection("narrow").DeleteOne(w.t.Context(), bson.M{"_id": "exact "})
	w.must(err)
	w.runFile(file(", round: true"), 0, "run", "--once")
	w.wantRows(`select id from narrow where id = 'exact'`, "(exact)")
	w.runFile(file(", round: true"), 0, "verify")
}

// initsFileTakesAFractionAndHalts also runs each command that the file's comments name.
func initsFileTakesAFractionAndHalts(w *world) {
	w.put("totals", bson.M{"_id": 1, "total": 10}, bson.M{"_id": 2, "total": 20})
	printed, err := w.command("init", "--mongodb", w.file.MongoURL, "--database", w.db.Name(), "--postgres", w.file.PostgresURL).Output()
	w.must(err)
	text := string(printed)
	commands := regexp.MustCompile("`tidemark ([^`]+)`").FindAllStringSubmatch(text, -1)
	if got := fmt.Sprint(commands); got != "[[`tidemark init` init] [`tidemark run` run] [`tidemark dlq list` dlq list]]" {
		w.t.Fatalf("the file names the commands %s", got)
	}
	w.runFile(text, 0, commands[1][1], "--once")

	w.put("totals", bson.M{"_id": 3, "total": 19.99})
	w.runFile(text, 0, "run", "--once")
	w.wantRows(`select total from totals`, "(10) (19.99) (20)")

	w.put("totals", bson.M{"_id": 4, "total": "a lot"}, bson.M{"_id": 5, "total": 5})
	w.wantText(w.runFile(text, 4, "run", "--once"), `column "total"`, "#bad-event")
	parking := strings.Replace(text, "# on_bad_event: park", "on_bad_event: park", 1)
	w.runFile(parking, 0, "run", "--once")
	w.wantRows(`select total from totals`, "(10) (19.99) (20) (5)")
	w.wantText(w.runFile(parking, 0, strings.Fields(commands[2][1])...), "a lot")
}
