package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const minimal = `name: shop
source:
  mongodb:
    url: mongodb://m
    database: shop
sinks:
  read:
    postgres:
      url: postgres://p
      tables:
        orders:
`

const full = `sinks:
  second:
    lanes: ${LANES}
    on_bad_event: Park
    postgres: &pg
      url: ${POSTGRES_URL}
      tables: &tables
        orders: &orders {from: shop.orders.v2, id: ANY, json: plain}
        crm.a"b: {from: crm.people}
  first:
    postgres:
      <<: *pg
      tables:
        <<: [*tables, {orders: {from: never.used}, extra: *orders}]
        crm.a"b: {<<: *orders, from: crm.leads}
name: 007
lease: ${LEASE:-1m30s}
recovery: {on_invalidate: CONTINUE, on_shard_removed: rebuild, on_history_lost: HALT, on_mapping_change: Rebuild}
source:
  mongodb:
    url: mongodb+srv://m
    start: 2026-01-02T04:04:05+01:00
    documents: Images
    reader: V2
    nudge: 100ms
    copy_rate: 5000
`

func testEnv(name string) (string, bool) {
	value, ok := map[string]string{
		"LANES":        "64",
		"EMPTY":        "",
		"TRICKY":       "a: [b] # ${LANES}",
		"POSTGRES_URL": "host=p password=hunter2\n",
		"URL":          "postgres://u:hunter2@h/db",
	}[name]
	return value, ok
}

func parse(text string) (*File, error) { return Parse("t.yaml", []byte(text), testEnv) }

func mustParse(t *testing.T, text string) *File {
	t.Helper()
	file, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// edit returns minimal with the first of each old text replaced by a new one.
func edit(oldAndNew ...string) string {
	text := minimal
	for i := 0; i < len(oldAndNew); i += 2 {
		if !strings.Contains(text, oldAndNew[i]) {
			panic("no " + oldAndNew[i] + " to replace")
		}
		text = strings.Replace(text, oldAndNew[i], oldAndNew[i+1], 1)
	}
	return text
}

// inSource and inSink put a line into minimal, where it is line 6 or line 8.
func inSource(line string) string { return edit("sinks:", "    "+line+"\nsinks:") }
func inSink(line string) string   { return edit("    postgres:", "    "+line+"\n    postgres:") }

func TestAbsentKeysGetTheirDefaults(t *testing.T) {
	want := &File{
		Name: "shop",
		Source: Source{MongoDB: MongoDB{
			URL: "mongodb://m", Database: "shop", Start: Start{Kind: "copy"}, Documents: "lookup", Reader: "auto",
		}},
		Recovery: recovery.Policy{OnInvalidate: "halt", OnHistoryLost: "halt", OnShardRemoved: "halt", OnMappingChange: "halt"},
		Lease:    10 * time.Second,
		Sinks:    []Sink{{"read", 1, "halt", Postgres{"postgres://p", "", "", []Table{{"", "orders", "shop", "orders", nil, mapping.Spec{}}}, nil}, nil, Digests{}}},
	}
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(minimal)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	for name, text := range map[string]string{
		"clean":          minimal,
		"empty mappings": edit("orders:", "orders: {}") + "recovery:\n",
		"nudge 0":        inSource("nudge: 0"),
		"nudge 0s":       inSource("nudge: 0s"),
		"final marker":   minimal + "---\n",
		"BOM and CRLF":   "\uFEFF" + strings.ReplaceAll(minimal, "\n", "\r\n"),
		"UTF-16LE":       utf16(unicode.LittleEndian),
		"UTF-16BE":       utf16(unicode.BigEndian),
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, mustParse(t, text)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestEveryKeyIsReadInFileOrderThroughAliasesAndMerges(t *testing.T) {
	const url = "host=p password=hunter2"
	explicit := mapping.Spec{ID: "any", JSON: "plain"}
	orders := Table{"", "orders", "shop", "orders.v2", nil, explicit}
	want := &File{
		Name: "007",
		Source: Source{MongoDB: MongoDB{
			URL:       "mongodb+srv://m",
			Start:     Start{"time", time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)},
			Documents: "images", Reader: "v2", Nudge: 100 * time.Millisecond, CopyRate: 5000,
		}},
		Recovery: recovery.Policy{OnInvalidate: "continue", OnHistoryLost: "halt", OnShardRemoved: "rebuild", OnMappingChange: "rebuild"},
		Lease:    90 * time.Second,
		Sinks: []Sink{
			{"second", 64, "park", Postgres{url, "", "", []Table{orders, {"crm", `a"b`, "crm", "people", nil, mapping.Spec{}}}, nil}, nil, Digests{}},
			{"first", 1, "halt", Postgres{url, "", "", []Table{orders, {"", "extra", "shop", "orders.v2", nil, explicit}, {"crm", `a"b`, "crm", "leads", nil, explicit}}, nil}, nil, Digests{}},
		},
	}
	if diff := cmp.Diff(want, mustParse(t, full)); diff != "" {
		t.Error(diff)
	}
}

func TestDotsBelongToTheCollectionWhenTheDatabaseIsGiven(t *testing.T) {
	got := mustParse(t, edit("orders:", "{files: {from: fs.files}, app.fs.chunks: }")).Sinks[0].Postgres.Tables
	if diff := cmp.Diff([]Table{{"", "files", "shop", "fs.files", nil, mapping.Spec{}}, {"app", "fs.chunks", "shop", "fs.chunks", nil, mapping.Spec{}}}, got); diff != "" {
		t.Error(diff)
	}
}

func TestStartIsAWordOrATime(t *testing.T) {
	for text, want := range map[string]Start{
		"copy":                   {Kind: "copy"},
		"NOW":                    {Kind: "now"},
		`"1970-01-01T00:00:00Z"`: {Kind: "time", Time: time.Unix(0, 0)},
		"1970-01-01 00:00:01.5z": {Kind: "time", Time: time.UnixMilli(1500)},
		"2106-02-07T06:28:15Z":   {Kind: "time", Time: time.Unix(1<<32-1, 0)},
	} {
		if diff := cmp.Diff(want, mustParse(t, inSource("start: "+text)).Source.MongoDB.Start); diff != "" {
			t.Errorf("%s: %s", text, diff)
		}
	}
}

func TestVariablesAreReplacedOnceAndNeverParsed(t *testing.T) {
	for text, want := range map[string]string{
		"a${LANES}b${LANES}": "a64b64",
		"'${LANES:-1}'":      "64",
		"${UNSET:-a:-b}":     "a:-b",
		"${EMPTY:-b}":        "b",
		"a${EMPTY}${NO:-}":   "a",
		"${TRICKY}":          "a: [b] # ${LANES}",
		"$${LANES}${LANES}":  "${LANES}64",
		"$LANES$$ $":         "$LANES$$ $",
	} {
		if got := mustParse(t, edit("shop", text)).Name; got != want {
			t.Errorf("%s gave %q, want %q", text, got, want)
		}
	}
}

func TestLoadReadsTheFileAndTheEnvironment(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tidemark.yaml")
	if _, err := Load(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	if err := os.WriteFile(path, []byte(edit("shop", "${TIDEMARK_TEST_NAME}")), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("TIDEMARK_TEST_NAME", "from-env")
	if file, err := Load(path); err != nil || file.Name != "from-env" {
		t.Errorf("got %+v, %v", file, err)
	}
	if err := os.Truncate(path, 2<<20); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(path); fmt.Sprint(err) != path+":1: the file is too large; expected at most 1 MiB" {
		t.Errorf("a large file gave %v", err)
	}
}

func TestSecretShowsOnlyThroughReveal(t *testing.T) {
	file := mustParse(t, edit("postgres://p", "${URL}"))
	url := file.Sinks[0].Postgres.URL
	if url.Reveal() != "postgres://u:hunter2@h/db" {
		t.Errorf("revealed %s", url.Reveal())
	}
	var out bytes.Buffer
	fmt.Fprintln(&out, url.String())
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
		fmt.Fprintf(&out, verb+verb, url, file)
	}
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "url", url, "file", file)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "url", url, "file", file)
	if err := json.NewEncoder(&out).Encode(file); err != nil { //nolint:staticcheck // the tls.Config that JSON cannot encode is nil here
		t.Fatal(err)
	}
	if strings.Contains(out.String(), "hunter2") {
		t.Errorf("the password is in %s", &out)
	}
}

func TestStreamNamesDoNotDependOnHowAccentsAreStored(t *testing.T) {
	file := mustParse(t, edit("name: shop", "name: cafe\u0301", "read:", "re\u0301ad:"))
	if got := file.Name + "/" + file.Sinks[0].Name; got != "caf\u00e9/r\u00e9ad" {
		t.Fatalf("the stream is %+q", got)
	}
}
