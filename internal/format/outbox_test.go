package format

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

func outboxOptions(x route.Outbox, converter compat.Converter) Options {
	return Options{
		Routes: []route.Route{{Collections: []string{"orders"}, Outbox: &x}},
		Compat: compat.Options{KeyConverter: converter, ValueConverter: converter},
	}
}

// outboxInsert returns the insert of an event for the topic outbox.event.Order that has the given members too.
func outboxInsert(members string) *pipeline.Event {
	return inserted(`{"_id": 7, "aggregatetype": "Order", ` + members + `}`)
}

// recordLines gives each record as TOPIC KEY VALUE and its headers, without Debezium's context.
func recordLines(records []Record) string {
	show := func(data []byte) string {
		if data == nil {
			return "(none)"
		}
		return string(data)
	}
	var lines []string
	for _, r := range records {
		line := r.Topic + " " + show(r.Key) + " " + show(r.Value)
		for _, h := range r.Headers {
			if !strings.HasPrefix(h.Key, "__debezium.context.") {
				line += " " + h.Key + "=" + show(h.Value)
			}
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

// Apart from binary data as text, these follow what Debezium 3.6.1 has written.
func TestOutboxRecords(t *testing.T) {
	const order = "outbox.event.Order "
	extras := route.Outbox{
		Headers: []route.OutboxField{
			{Name: "eventType", Field: "type"}, {Name: "at", Field: "at", Optional: true}, {Name: "meta", Field: "meta", Optional: true},
		},
		Envelope: []route.OutboxField{{Name: "kind", Field: "type"}}, TombstoneOnEmptyPayload: true,
	}
	for _, c := range []struct {
		outbox        route.Outbox
		converter     compat.Converter
		members, want string
	}{
		{members: `"aggregateid": "k", "payload": {"a": 1, "e": []}`,
			want: order + `"k" "{\n  \"a\": {\n    \"$numberInt\": \"1\"\n  },\n  \"e\": []\n}" id=7`},
		{members: `"aggregateid": {"r": "eu"}, "payload": [1, 2]`, want: order + `{"r":"eu"} [1,2] id=7`},
		{members: `"aggregateid": null, "payload": null`, want: order + `null null id=7`},
		{converter: compat.String, members: `"aggregateid": null, "payload": null`, want: order + `(none) (none) id=7`},
		{converter: compat.String, members: `"aggregateid": "", "payload": ""`, want: order + `  id=7`},
		{converter: compat.String, members: `"aggregateid": {"r": "eu", "x": null}, "payload": [1, 2]`, want: order + `Struct{r=eu} [1, 2] id=7`},
		{converter: compat.String, members: `"aggregateid": {"$oid": "65a1b2c3d4e5f60718293a4c"}, "payload": {"$binary": {"base64": "aGk=", "subType": "00"}}`,
			want: order + `65a1b2c3d4e5f60718293a4c hi id=7`},
		{outbox: route.Outbox{ExpandPayload: true}, members: `"aggregateid": 7, "payload": {"l": {"$numberLong": "7"}, "a": [{"a": 1}, {"b": true}]}`,
			want: order + `7 {"l":7,"a":[{"a":1,"b":null},{"a":null,"b":true}]} id=7`},
		{outbox: route.Outbox{ExpandPayload: true}, members: `"aggregateid": 7, "payload": "{\"a\": 1}"`, want: order + `7 "{\"a\": 1}" id=7`},
		{outbox: route.Outbox{ExpandPayload: true}, converter: compat.JSONWithSchemas, members: `"aggregateid": 7, "payload": {"a": 1}`,
			want: order + `{"schema":{"type":"int32","optional":true},"payload":7} {"schema":{"type":"struct","fields":[{"type":"int32",` +
				`"optional":true,"field":"a"}],"optional":true,"name":"io.debezium.data.Json.payload"},"payload":{"a":1}} id=7`},
		{outbox: extras, members: `"aggregateid": 7, "payload": "x", "type": "T", "at": {"$date": "2026-01-02T03:04:05.6Z"}, "meta": {"a": "b\"", "c": [1, null]}`,
			want: order + `7 {"payload":"x","kind":"T"} id=7 eventType=T at=2026-01-02T03:04:05.600Z meta={"a":"b\"","c":[1,null]}`},
		{outbox: extras, members: `"aggregateid": 7, "payload": " ", "type": null`, want: order + `7 (none) id=7 eventType=(none)`},
		{outbox: extras, converter: compat.JSONWithSchemas, members: `"aggregateid": null, "payload": "x", "type": "T"`,
			want: order + `{"schema":{"type":"string","optional":true},"payload":null} {"schema":{"type":"struct","fields":[{"type":"string","optional":true,` +
				`"field":"payload"},{"type":"string","optional":true,"field":"kind"}],"optional":false,"name":"io.debezium.data.Order.Json"},` +
				`"payload":{"payload":"x","kind":"T"}} id=7 eventType=T`},
		{outbox: route.Outbox{ID: "m.id", Key: "m.key", Payload: "body", Topic: "{database}.{1}", RoutePattern: regexp.MustCompile("O|O(.*)")},
			members: `"m": {"id": "e", "key": "k"}, "body": 1`, want: `shop.rder "k" 1 id=e`},
		{outbox: route.Outbox{Topic: "{1}", RoutePattern: regexp.MustCompile("(rder)")}, members: `"aggregateid": 7, "payload": 1`, want: `Order 7 1 id=7`},
		{outbox: route.Outbox{Topic: "all", RouteBy: "absent"}, members: `"aggregateid": 7, "payload": 1`, want: `all 7 1 id=7`},
	} {
		if got := recordLines(mustEncode(t, newEncoder(t, outboxOptions(c.outbox, c.converter)), outboxInsert(c.members))); got != c.want {
			t.Errorf("%s gives\n%s, want\n%s", c.members, got, c.want)
		}
	}
}

func TestOutboxPublishesOnlyInsertsThatMatch(t *testing.T) {
	opts := outboxOptions(route.Outbox{TombstoneOnEmptyPayload: true}, "")
	opts.Routes[0].Where, opts.Routes[0].IncludeFields = raw(`{"draft": {"$ne": true}}`), []string{"payload.a"}
	opts.Routes[0].Headers, opts.Routes[0].Outbox.ExpandPayload = map[string]string{"op": "{op}"}, true
	enc := newEncoder(t, opts)
	for _, e := range []*pipeline.Event{updated(), moved(), deleted(), dropped(), outboxInsert(`"draft": true`)} {
		if records := mustEncode(t, enc, e); len(records) > 0 || !enc.OutboxOf(readOrders).Ignores(e) {
			t.Errorf("%s is not ignored, and gives %q", e, recordLines(records))
		}
	}
	got := recordLines(mustEncode(t, enc, outboxInsert(`"aggregateid": 7, "payload": {"a": 1, "b": 2}`)))
	if want := `outbox.event.Order 7 {"a":1} id=7 op=insert`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	need := opts.Needs([]string{"orders"}, nil, nil)[0]
	if need.Images || need.Documents || !need.NoCopy || !need.FirstCopy || need.Target != "outbox(orders)" {
		t.Errorf("the need is %+v", need)
	}
}

func TestOutboxBadEventsQuoteNoValue(t *testing.T) {
	enc := newEncoder(t, outboxOptions(route.Outbox{MaxTopics: 1, Timestamp: "at", OnUpdate: route.UpdateBadEvent}, ""))
	routedBy := func(value string) *pipeline.Event {
		return inserted(fmt.Sprintf(`{"_id": 7, "aggregatetype": %s, "aggregateid": 1, "payload": 1, "at": 5}`, value))
	}
	if record := mustEncode(t, enc, routedBy(`"Order"`))[0]; record.Time.UnixMilli() != 5 {
		t.Errorf("the timestamp is %s", record.Time)
	}
	for e, want := range map[*pipeline.Event]string{
		routedBy(`"secret one"`):                                       "not a valid topic name",
		routedBy(`"` + strings.Repeat("secret", 50) + `"`):             "not a valid topic name",
		routedBy(`"secret"`):                                           "max_topics",
		routedBy(`{"secret": 1}`):                                      "not a string",
		routedBy(`null`):                                               "not a string",
		outboxInsert(`"payload": "secret", "at": 5`):                   "lacks the outbox's field aggregateid",
		outboxInsert(`"aggregateid": 1, "payload": 1, "at": "secret"`): "not a whole number",
		updated(): "on_update",
	} {
		records, err := encode(enc, e)
		fault, isFault := errors.AsType[*recovery.Fault](err)
		if len(records) > 0 || !isFault || fault.Cause != recovery.BadEvent || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gives %d records and %v, want a bad event with %q", e.Document, len(records), err, want)
		}
	}
}

func TestOutboxHaltsIfItsKeyIsExcluded(t *testing.T) {
	opts := outboxOptions(route.Outbox{}, "")
	opts.ExcludeFields = map[string][]string{"*": {"aggregateid"}}
	_, err := encode(newEncoder(t, opts), outboxInsert(`"aggregateid": 1, "payload": 1`))
	if fault, ok := errors.AsType[*recovery.Fault](err); !ok || fault.Cause != recovery.Misconfigured {
		t.Fatalf("got %v, want a fault that is not parked", err)
	}
}
