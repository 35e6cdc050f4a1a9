package scenarios

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// This file reads everything that tidemark stores or serves, and finds a planted value in it in any encoding.

// leakMarker is a run of letters and digits, which quoting and escaping leave as they are.
type leakMarker string

// value returns the marker among characters that JSON, SQL, HTML and logs each escape in their own way.
func (m leakMarker) value() string { return `<"é\` + string(m) + `' &>` }

type leakEncoding struct{ name, text string }

// encodedMarkers holds a marker in each pair of encodings, one applied after the other. Single encodings are not
// enough, because Postgres prints stored bytes in hex.
type encodedMarkers []leakEncoding

func (m leakMarker) encodings() (all encodedMarkers) {
	for _, inner := range leakEncodings(string(m)) {
		for _, outer := range leakEncodings(inner.text) {
			all = append(all, leakEncoding{inner.name + ", then " + outer.name, outer.text})
		}
	}
	return all
}

// findIn returns the marker's encoding and the text around it, or "" if the text does not have it.
func (s encodedMarkers) findIn(text string) string {
	for _, spelling := range s {
		if at := strings.Index(text, spelling.text); at >= 0 {
			return fmt.Sprintf("(%s) %q", spelling.name, text[max(0, at-200):min(len(text), at+200)])
		}
	}
	return ""
}

func leakEncodings(text string) []leakEncoding {
	eachByte := func(format, separator string) string {
		var parts []string
		for _, b := range []byte(text) {
			parts = append(parts, fmt.Sprintf(format, b))
		}
		return strings.Join(parts, separator)
	}
	all := []leakEncoding{
		{"clear", text},
		{"hex", eachByte("%02x", "")},
		{"upper-case hex", eachByte("%02X", "")},
		{"printed bytes", eachByte("%d", " ")},
		{"Unicode escapes", eachByte(`\u%04x`, "")},
		{"percent escapes", eachByte("%%%02X", "")},
	}
	// Base64 encodes three bytes at a time. Wherever the text begins, one of these three variants is aligned with a group.
	for skip := range 3 {
		groups := text[skip:]
		groups = groups[:len(groups)/3*3]
		all = append(all, leakEncoding{"base64", base64.StdEncoding.EncodeToString([]byte(groups))})
	}
	return all
}

func TestLeakSearchFindsAValueInEachEncoding(t *testing.T) {
	const planted, other leakMarker = "Planted7Qx2Vb9Kd", "Another7Qx2Vb9Kd"
	encoders := []func(string) string{
		func(s string) string { return s },
		func(s string) string { return hex.EncodeToString([]byte(s)) },
		func(s string) string { return fmt.Sprintf("%X", s) },
		func(s string) string { return fmt.Sprintf("%d", []byte(s)) },
		func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) },
		func(s string) string { return base64.StdEncoding.EncodeToString([]byte("a" + s)) },
		func(s string) string { return base64.StdEncoding.EncodeToString([]byte("ab" + s)) },
		func(s string) string {
			quoted, _ := json.Marshal(s) // A string always marshals.
			return string(quoted)
		},
		strconv.QuoteToASCII, html.EscapeString, url.QueryEscape,
	}
	for _, inner := range encoders {
		for _, outer := range encoders[:8] {
			text := outer(inner(planted.value()))
			if planted.encodings().findIn(text) == "" {
				t.Errorf("the value is not found in %s", text)
			}
			if found := other.encodings().findIn(text); found != "" {
				t.Errorf("another value is found: %s", found)
			}
		}
	}
}

// dumpEveryTable returns the rows of each table in every schema. That includes the catalog, which has comments and defaults.
func (e *env) dumpEveryTable() map[string]string {
	e.t.Helper()
	rows, _ := e.pg.Pool().Query(e.t.Context(), `select oid::regclass::text from pg_class where relkind in ('r', 'm') and relpersistence <> 't'`)
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
	e.must(err)
	dump := map[string]string{}
	for _, table := range tables {
		dump["the table "+table] = queryValue[string](e, `select coalesce(string_agg((t.*)::text, e'\n'), '') from `+table+` t`)
	}
	return dump
}

// dumpUncommitted returns each topic's keys, values and headers, including those of open and aborted transactions.
func (e *env) dumpUncommitted(topics []string) map[string]string {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.t.Context(), time.Minute)
	defer cancel()
	client := e.newKafkaClient(kgo.ConsumeTopics(topics...), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.FetchIsolationLevel(kgo.ReadUncommitted()), kgo.KeepControlRecords())
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topics...)
	e.must(err)
	e.must(ends.Error())
	type partition struct {
		topic string
		index int32
	}
	unread := map[partition]int64{}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 {
			unread[partition{end.Topic, end.Partition}] = end.Offset
		}
	})
	dump := map[string]string{}
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			e.t.Fatalf("read %v: %v", slices.Collect(maps.Keys(unread)), err)
		}
		for _, r := range fetches.Records() {
			dump["the topic "+r.Topic] += fmt.Sprintf("%s %s %s\n", r.Key, r.Value, r.Headers)
			if p := (partition{r.Topic, r.Partition}); r.Offset+1 >= unread[p] {
				delete(unread, p)
			}
		}
	}
	return dump
}

// abortRecord leaves a record in a new topic that only a read_uncommitted consumer sees.
func (e *env) abortRecord(r *kgo.Record) {
	e.t.Helper()
	ctx := e.t.Context()
	client := e.newKafkaClient(kgo.TransactionalID(r.Topic))
	e.createTopic(r.Topic, 1)
	e.must(client.BeginTransaction())
	e.must(client.ProduceSync(ctx, r).FirstErr())
	e.must(client.EndTransaction(ctx, kgo.TryAbort))
}

// dumpEveryRoute returns each reply of the HTTP server, with its headers.
func (e *env) dumpEveryRoute(served page) map[string]string {
	e.t.Helper()
	dump := map[string]string{}
	for _, route := range []string{"/", "/metrics", "/healthz", "/readyz", "/status", "/history", "/missing"} {
		reply, err := served.get(route)
		e.must(err)
		dump[route] = fmt.Sprintf("%s\n%s", reply.header, reply.body)
	}
	return dump
}
