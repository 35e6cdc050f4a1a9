package scenarios

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"maps"
	"net/http"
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

// This file searches everything that tidemark stores, prints or serves for a planted value.

// leakMarker is a run of letters and digits, which quoting and escaping leave as they are.
type leakMarker string

// value returns the marker among characters that JSON, SQL, HTML and logs each escape in their own way.
func (m leakMarker) value() string { return `<"é\` + string(m) + `' &>` }

type leakEncoding struct{ name, text string }

// leakSpellings has a marker in each pair of encodings. One is not enough, since Postgres shows stored bytes in hex.
type leakSpellings []leakEncoding

func (m leakMarker) spellings() (all leakSpellings) {
	for _, inner := range leakEncodings(string(m)) {
		for _, outer := range leakEncodings(inner.text) {
			all = append(all, leakEncoding{inner.name + ", then " + outer.name, outer.text})
		}
	}
	return all
}

// findIn returns the marker's encoding and the text around it, or "" if the text does not have it.
func (s leakSpellings) findIn(text string) string {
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
	// Base64 spells three bytes at a time. Wherever the text begins, one of these starts at such a group.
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
			quoted, _ := json.Marshal(s) // a string cannot fail
			return string(quoted)
		},
		strconv.QuoteToASCII, html.EscapeString, url.QueryEscape,
	}
	for _, inner := range encoders {
		for _, outer := range encoders[:8] {
			text := outer(inner(planted.value()))
			if planted.spellings().findIn(text) == "" {
				t.Errorf("the value is not found in %s", text)
			}
			if found := other.spellings().findIn(text); found != "" {
				t.Errorf("another value is found: %s", found)
			}
		}
	}
}

// dumpEveryTable returns the rows of each table in every schema. That includes the catalog, which has comments and defaults.
func (w *world) dumpEveryTable() map[string]string {
	w.t.Helper()
	rows, _ := w.pg.Pool().Query(w.t.Context(), `select oid::regclass::text from pg_class where relkind in ('r', 'm') and relpersistence <> 't'`)
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
	w.must(err)
	dump := map[string]string{}
	for _, table := range tables {
		dump["the table "+table] = value[string](w, `select coalesce(string_agg((t.*)::text, e'\n'), '') from `+table+` t`)
	}
	return dump
}

func (b *bridge) everyTopic() []string {
	b.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.kafka.Brokers()...))
	b.must(err)
	defer client.Close()
	topics, err := kadm.NewClient(client).ListTopics(b.t.Context())
	b.must(err)
	return topics.Names()
}

// dumpUncommitted returns each topic's keys, values and headers, including those of open and aborted transactions.
func (b *bridge) dumpUncommitted(topics []string) map[string]string {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), time.Minute)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.kafka.Brokers()...), kgo.ConsumeTopics(topics...), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.FetchIsolationLevel(kgo.ReadUncommitted()), kgo.KeepControlRecords())
	b.must(err)
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topics...)
	b.must(err)
	b.must(ends.Error())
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
			b.t.Fatalf("read %v: %v", slices.Collect(maps.Keys(unread)), err)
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
func (b *bridge) abortRecord(r *kgo.Record) {
	b.t.Helper()
	ctx := b.t.Context()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.kafka.Brokers()...), kgo.TransactionalID(r.Topic))
	b.must(err)
	defer client.Close()
	_, err = kadm.NewClient(client).CreateTopic(ctx, 1, 1, nil, r.Topic)
	b.must(err)
	b.must(client.BeginTransaction())
	b.must(client.ProduceSync(ctx, r).FirstErr())
	b.must(client.EndTransaction(ctx, kgo.TryAbort))
}

// dumpEveryRoute returns each reply of the HTTP server, with its headers.
func (w *world) dumpEveryRoute(base string) map[string]string {
	w.t.Helper()
	dump := map[string]string{}
	for _, route := range []string{"/", "/metrics", "/healthz", "/readyz", "/status", "/history", "/missing"} {
		response, err := http.Get(base + route)
		w.must(err)
		body, err := io.ReadAll(response.Body)
		w.must(err)
		w.must(response.Body.Close())
		dump[route] = fmt.Sprintf("%s\n%s", response.Header, body)
	}
	return dump
}
