package scenarios

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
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
	shared, rs := newEnv(t)
	setUp := func(t *testing.T) *env { return envOn(t, rs, shared.pg) }
	runScenarios(t, setUp,
		maskNeedsAKey,
		keyFileIsReadAsBytes,
		tableKeepsTheKeyThatMaskedIt,
		switchToDocumentKeyNeedsARebuild,
		roundingHaltsUntilItIsAllowed,
		noColumnRoundsUnlessAllowed,
		generatedFileAcceptsFractionsAndHaltsOnText,
	)
}

func maskNeedsAKey(e *env) {
	const keys = `
		tables:
		  pins: {columns: {pin: {type: text, mask: sha256}}}`
	e.insertInto("pins", bson.M{"_id": 1, "pin": "1234"})
	e.wantText(e.tidemarkWithFile(e.postgresConfigText("halt", keys), 2, "run", "--once"), "tables.pins.columns.pin.mask", "mask_key", "mask: unkeyed_sha256")
	e.tidemarkWithFile(e.postgresConfigText("halt", strings.Replace(keys, "sha256", "unkeyed_sha256", 1)), 0, "run", "--once")
	e.wantRows(`select pin from pins`, fmt.Sprintf("(%x)", sha256.Sum256([]byte("1234"))))

	keyed := e.postgresConfigText("halt", "\n\t\tmask_key: ${MASK_KEY}"+keys)
	e.wantText(e.tidemarkWithFile(keyed, 4, "run", "--once"), "#mapping-changed")
	e.tidemarkWithFile(keyed, 0, "rebuild", "readmodel.pins")
	e.wantRows(`select pin from pins`, "("+keyedDigest("pepper", "1234")+")")

	mirror := postgres.Mirror("pins", pgx.Identifier{"pins"},
		postgres.Mapped(mapping.Spec{Columns: []mapping.Column{{Name: "pin", Type: mapping.TypeText, Mask: mapping.MaskSHA256}}}))
	e.wantText(fmt.Sprint(postgres.New(e.pg.Pool(), mirror).Prepare(e.t.Context())), "Spec.MaskKey", "MaskUnkeyedSHA256")
}

// keyedDigest returns what the mask sha256 makes of a text.
func keyedDigest(key, text string) string {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

// fileWithKeyFile returns a configuration that masks the field pin of a collection with the key in a file.
func (e *env) fileWithKeyFile(collection, key string) string {
	path := filepath.Join(e.t.TempDir(), "key")
	e.must(os.WriteFile(path, []byte(key), 0o600))
	return e.postgresConfigText("halt", fmt.Sprintf(`
		mask_key: {file: %q}
		tables:
		  %s: {columns: {pin: {type: text, mask: sha256}}}`, path, collection))
}

func keyFileIsReadAsBytes(e *env) {
	const key = "\xff\xfe\x00\xd8 random bytes"
	e.insertInto("raw_keyed", bson.M{"_id": 1, "pin": "1234"})
	e.tidemarkWithFile(e.fileWithKeyFile("raw_keyed", key), 0, "run", "--once")
	e.insertInto("raw_keyed", bson.M{"_id": 2, "pin": "1234"})
	e.tidemarkWithFile(e.fileWithKeyFile("raw_keyed", key), 0, "run", "--once")
	e.wantRows(`select distinct pin from raw_keyed`, "("+keyedDigest(key, "1234")+")")
}

// The first release decoded a key file in UTF-16 as text. The first run here stores what that release stored for "abc".
func tableKeepsTheKeyThatMaskedIt(e *env) {
	e.insertInto("text_keyed", bson.M{"_id": 1, "pin": "1234"})
	e.tidemarkWithFile(e.fileWithKeyFile("text_keyed", "abc"), 0, "run", "--once")

	e.insertInto("text_keyed", bson.M{"_id": 2, "pin": "1234"})
	out := e.tidemarkWithFile(e.fileWithKeyFile("text_keyed", "\xff\xfea\x00b\x00c\x00\r\x00\n\x00"), 0, "run", "--once")
	e.wantText(out, "masked with the decoded text")
	e.wantRows(`select count(*) from text_keyed`, "(2)")
	e.wantRows(`select distinct pin from text_keyed`, "("+keyedDigest("abc", "1234")+")")

	e.wantText(e.tidemarkWithFile(e.fileWithKeyFile("text_keyed", "\xff\xfex\x00"), 4, "run", "--once"), "#mapping-changed")

	// Without the ledger, the process does not guess the key, and exits as it does for an outage.
	e.config.PostgresURL = "host=" + e.t.TempDir()
	e.wantText(e.tidemarkWithFile(e.fileWithKeyFile("text_keyed", "\xff\xfex\x00"), 1, "run", "--once"), "mask_key", "the ledger cannot be read")
}

func switchToDocumentKeyNeedsARebuild(e *env) {
	e.insertInto("keyed", bson.M{"_id": 1})
	e.tidemarkWithFile(e.postgresConfigText("halt", "\n\t\ttables: {keyed: {}}"), 0, "run", "--once")
	whole := e.postgresConfigText("halt", "\n\t\ttables: {keyed: {id: document_key}}")
	e.wantText(e.tidemarkWithFile(whole, 4, "run", "--once"), "#mapping-changed")
	e.tidemarkWithFile(whole, 0, "rebuild", "readmodel.keyed")
	e.insertInto("keyed", bson.M{"_id": 2})
	e.tidemarkWithFile(whole, 0, "run", "--once")
	wantValue(e, `select string_agg(id, ' ' order by id) from keyed`, `{"_id":1} {"_id":2}`)
}

func roundingHaltsUntilItIsAllowed(e *env) {
	e.sql(`create table prices (id text primary key, total numeric(10,2), at timestamptz(0))`)
	const round = ", round: true"
	file := func(total, at string) string {
		return e.postgresConfigText("halt", fmt.Sprintf(`
		tables:
		  prices: {columns: {total: {type: numeric%s}, at: {type: timestamptz%s}}}`, total, at))
	}
	e.insertInto("prices", bson.M{"_id": 1, "total": 19.9})
	e.tidemarkWithFile(file("", ""), 0, "run", "--once")

	e.insertInto("prices", bson.M{"_id": 2, "total": 19.999, "at": time.Date(2026, 12, 31, 23, 59, 59, 6e8, time.UTC)})
	e.wantText(e.tidemarkWithFile(file("", ""), 4, "run", "--once"), "19.999", "numeric(10,2)", "round: true", "#bad-event")
	e.wantText(e.tidemarkWithFile(file(round, ""), 4, "run", "--once"), "timestamp(0) with time zone", "round: true")
	e.tidemarkWithFile(file(round, round), 0, "run", "--once")
	e.wantRows(`select id, total, at = '2027-01-01Z' from prices`, "(1,19.90,) (2,20.00,t)")
	e.tidemarkWithFile(file(round, round), 0, "verify")
	e.tidemarkWithFile(file("", round), 3, "verify")
}

func noColumnRoundsUnlessAllowed(e *env) {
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
		e.insertInto("narrow", bson.M{"_id": fmt.Sprint("p", i), "v": changed}, bson.M{"_id": fmt.Sprint("c", i), "items": bson.A{changed}})
	}
	// The last _id would be cut to the one before it.
	e.insertInto("narrow", bson.M{"_id": "exact", "v": exact, "items": bson.A{exact}}, bson.M{"_id": "exact "})
	e.sql(fmt.Sprintf(`create domain cents as numeric(10,2); create domain price as cents; create domain prices_list as numeric(10,2)[];
		create domain code as varchar(3);
		create table narrow (id varchar(5) primary key, %s);
		create table narrow_items (parent_id text, position integer, %[1]s, primary key (parent_id, position))`, strings.Join(definitions, ", ")))
	inChild := strings.Join(mappings, ", ")
	inParent := regexp.MustCompile(`(c\d+): \{`).ReplaceAllString(inChild, "$1: {path: v.$1, ")
	file := func(round string) string {
		return strings.ReplaceAll(e.postgresConfigText("park", fmt.Sprintf(`
		tables:
		  narrow: {id: string, columns: {%s}, children: {narrow_items: {path: items, columns: {%s}}}}`, inParent, inChild)), "ROUND", round)
	}

	e.tidemarkWithFile(file(""), 0, "run", "--once")
	e.wantRows(`select id, position from narrow full join narrow_items on parent_id = id`, "(exact,0)")
	if got := strings.Count(e.tidemarkWithFile(file(""), 0, "dlq", "list", "--json"), "round: true"); got != 2*len(columns) {
		e.t.Fatalf("%d parked events name round: true, want %d", got, 2*len(columns))
	}

	e.tidemarkWithFile(file(", round: true"), 0, "dlq", "retry")
	e.wantText(e.tidemarkWithFile(file(", round: true"), 0, "dlq", "list"), "character varying(5)")
	for i, c := range columns {
		inUTC := func(table, which string) string {
			return fmt.Sprintf(`select (select c%d::text from %s where %s and set_config('timezone', 'UTC', true) = 'UTC')`, i, table, which)
		}
		wantValue(e, inUTC("narrow", fmt.Sprintf("id = 'p%d'", i)), c.rounded)
		wantValue(e, inUTC("narrow_items", fmt.Sprintf("parent_id = 'c%d'", i)), c.rounded)
	}
	_, err := e.db.Collection("narrow").DeleteOne(e.t.Context(), bson.M{"_id": "exact "})
	e.must(err)
	e.tidemarkWithFile(file(", round: true"), 0, "run", "--once")
	e.wantRows(`select id from narrow where id = 'exact'`, "(exact)")
	e.tidemarkWithFile(file(", round: true"), 0, "verify")
}

// The file comes from `tidemark init` on whole numbers. This also runs each command that the file's comments name.
func generatedFileAcceptsFractionsAndHaltsOnText(e *env) {
	e.insertInto("totals", bson.M{"_id": 1, "total": 10}, bson.M{"_id": 2, "total": 20})
	printed, err := e.command("init", "--mongodb", e.config.MongoURL, "--database", e.db.Name(), "--postgres", e.config.PostgresURL).Output()
	e.must(err)
	text := string(printed)
	commands := regexp.MustCompile("`tidemark ([^`]+)`").FindAllStringSubmatch(text, -1)
	if got := fmt.Sprint(commands); got != "[[`tidemark init` init] [`tidemark run` run] [`tidemark dlq list` dlq list]]" {
		e.t.Fatalf("the file names the commands %s", got)
	}
	e.tidemarkWithFile(text, 0, commands[1][1], "--once")

	e.insertInto("totals", bson.M{"_id": 3, "total": 19.99})
	e.tidemarkWithFile(text, 0, "run", "--once")
	e.wantRows(`select total from totals`, "(10) (19.99) (20)")

	e.insertInto("totals", bson.M{"_id": 4, "total": "a lot"}, bson.M{"_id": 5, "total": 5})
	e.wantText(e.tidemarkWithFile(text, 4, "run", "--once"), `column "total"`, "#bad-event")
	parking := strings.Replace(text, "# on_bad_event: park", "on_bad_event: park", 1)
	e.tidemarkWithFile(parking, 0, "run", "--once")
	e.wantRows(`select total from totals`, "(10) (19.99) (20) (5)")
	e.wantText(e.tidemarkWithFile(parking, 0, strings.Fields(commands[2][1])...), "a lot")
}
