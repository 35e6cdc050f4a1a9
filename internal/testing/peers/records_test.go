//go:build peers

package peers

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// topics holds the committed records of topics that have one partition.
type topics map[string][]*kgo.Record

func readTopics(t *testing.T, brokers []string, prefix string) topics {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	must(t, err)
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(t.Context())
	must(t, err)
	unread := map[string]int64{}
	ends.Each(func(end kadm.ListedOffset) {
		if strings.HasPrefix(end.Topic, prefix) && end.Offset > 0 {
			unread[end.Topic] = end.Offset
		}
	})
	client.AddConsumeTopics(slices.Collect(maps.Keys(unread))...)
	read := topics{}
	for len(unread) > 0 {
		fetches := client.PollFetches(t.Context())
		must(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			if !r.Attrs.IsControl() {
				read[r.Topic] = append(read[r.Topic], r)
			}
			if r.Offset+1 >= unread[r.Topic] {
				delete(unread, r.Topic)
			}
		})
	}
	return read
}

// The connector's own clock and the id of its run are masked, and so is the header by which tidemark finds the document
// of a record that has a route's key.
var (
	clock          = regexp.MustCompile(`("op":"[cud]","ts_ms":|op=[cud],ts_ms=|"(?:__|cdc_)ts_ms":| __ts_ms=)\d{13}`)
	documentHeader = regexp.MustCompile(` tidemark\.document=\{.*\}`)
	runID          = regexp.MustCompile(`(runId=)[0-9a-f-]{36}`)
)

// failedLookup is a difference that docs/kafka-formats.md lists. An event does not say whether its
// document was looked for, so we leave the field out where mongo-kafka has a null.
const failedLookup = `"fullDocument": null, `

func show(r *kgo.Record) string {
	orNull := func(b []byte) string {
		if b == nil {
			return "(null)"
		}
		return string(b)
	}
	var headers string
	for _, h := range r.Headers {
		headers += documentHeader.ReplaceAllString(fmt.Sprintf(" %s=%s", h.Key, orNull(h.Value)), "")
	}
	text := fmt.Sprintf("key %s value %s headers%s", orNull(r.Key), orNull(r.Value), runID.ReplaceAllString(headers, "${1}ID"))
	return clock.ReplaceAllString(text, "${1}CLOCK")
}

// compare reports where the two sides differ, and returns how many records it compared.
func compare(t *testing.T, theirs, ours topics) (compared int) {
	all := maps.Clone(theirs)
	maps.Copy(all, ours)
	for _, topic := range slices.Sorted(maps.Keys(all)) {
		if strings.HasSuffix(topic, "."+warmUp) {
			continue
		}
		if len(theirs[topic]) != len(ours[topic]) {
			t.Errorf("%s: the connector wrote %d records, and we wrote %d", topic, len(theirs[topic]), len(ours[topic]))
		}
		for i := range min(len(theirs[topic]), len(ours[topic])) {
			compared++
			want, got := show(theirs[topic][i]), show(ours[topic][i])
			if want == got {
				continue
			}
			if strings.Replace(want, failedLookup, "", 1) == got {
				t.Logf("%s, record %d: the same but for %s", topic, i, failedLookup)
				continue
			}
			same := 0
			for same < min(len(want), len(got)) && want[same] == got[same] {
				same++
			}
			from := max(0, same-60)
			t.Errorf("%s, record %d, from byte %d:\ntheirs %.260s\nours   %.260s", topic, i, from, want[from:], got[from:])
		}
	}
	return compared
}
