package format

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func decodeAll(d *Decoder, records []Record) (events []Decoded, err error) {
	for _, r := range records {
		var e Decoded
		if err := d.Decode(r.Key, r.Value, &e); err != nil {
			return events, err
		}
		events = append(events, e)
	}
	return events, nil
}

func TestASubdocumentThatLooksLikeAWrapperStaysOne(t *testing.T) {
	type d = bson.D
	one := func(name string, value any) d { return d{{Key: name, Value: value}} }
	// The connectors' strict JSON spells these exactly as it spells other types, so only our own format can keep them.
	strict := []d{
		one("$date", int32(5)), one("$oid", "65a1b2c3d4e5f60718293a4b"), one("$numberLong", "7"), one("$numberDecimal", "1.5"), one("$minKey", int32(1)),
		{{Key: "$regex", Value: "^a"}, {Key: "$options", Value: "i"}}, {{Key: "$type", Value: "00"}, {Key: "$binary", Value: "AQI="}},
	}
	others := []d{
		one("$date", "2026-01-02T03:04:05Z"), one("$date", int64(1)<<40), one("$numberInt", "7"), one("$numberDouble", "1.5"),
		one("$numberLong", "007"), one("$oid", "65A1B2C3D4E5F60718293A4B"),
		one("$binary", d{{Key: "base64", Value: "AQI="}, {Key: "subType", Value: "00"}}),
		one("$regularExpression", d{{Key: "pattern", Value: "^a"}, {Key: "options", Value: ""}}),
	}
	for _, opts := range everyFormat() {
		if opts.Unwrap != "" {
			continue
		}
		lookalikes := others
		if opts.Format == Tidemark {
			lookalikes = append(lookalikes, strict...)
		}
		for _, lookalike := range lookalikes {
			e := event(pipeline.OpInsert, `"wallTime": {"$date": "2026-01-02T03:04:05Z"}, "documentKey": {"_id": 7}`)
			var err error
			e.Document, err = bson.Marshal(d{{Key: "_id", Value: 7}, {Key: "data", Value: lookalike}, {Key: "real", Value: bson.DateTime(5)}})
			if err != nil {
				t.Fatal(err)
			}
			records, err := encode(newEncoder(t, opts), e)
			if err != nil {
				t.Fatal(err)
			}
			if got, err := decodeAll(new(Decoder), records); err != nil || !bytes.Equal(got[0].Document, e.Document) {
				t.Errorf("%+v: %s was read as another document: %v", opts, records[0].Value, err)
			}
		}
	}
}

// The first release escaped nothing, but it never wrote the legacy spellings either.
func TestALegacyWrapperInOurFormatIsASubdocument(t *testing.T) {
	for _, data := range []string{`{"$date":5}`, `{"$date":{"$numberInt":"5"}}`, `{"$regex":"a","$options":""}`, `{"$minKey":{"$numberInt":"1"}}`} {
		var got Decoded
		value := `{"op":"insert","collection":"c","key":{"_id":1},"document":{"_id":1,"data":` + data + `,"real":{"$date":{"$numberLong":"-5"}}}}`
		err := new(Decoder).Decode(nil, []byte(value), &got)
		if err != nil || got.Document.Lookup("data").Type != bson.TypeEmbeddedDocument || got.Document.Lookup("real").Type != bson.TypeDateTime {
			t.Errorf("%s gave %s, %v", data, got.Document, err)
		}
	}
}

func TestNewerDebeziumMayUseEitherJSONSpelling(t *testing.T) {
	value := `{"after":"{\"_id\": 1,\"at\": {\"$date\": \"2026-01-02T03:04:05Z\"}}","source":{"version":"3.7.0.Final"},"op":"c"}`
	var got Decoded
	if err := new(Decoder).Decode(nil, []byte(value), &got); err != nil || got.Document.Lookup("at").Type != bson.TypeDateTime {
		t.Errorf("got %s, %v", got.Document, err)
	}
}

func TestMongoKafkaStructValuesAreRejected(t *testing.T) {
	const (
		oid     = `{"$oid": "65a1b2c3d4e5f60718293a4b"}`
		ns      = `"ns":{"coll":"orders","db":"shop"}`
		wrapped = `{"schema":{"type":"struct","fields":[],"optional":false,"name":"default"},"payload":`
	)
	text := strconv.Quote(oid)
	for _, c := range []struct{ key, value string }{
		{`{"_id": ` + oid + `}`, `{"_id":{"_data":"82AB"},"clusterTime":1767323045000,"documentKey":{"_id":` + text + `},` +
			`"fullDocument":{"_id":` + text + `,"total":"B8Y="},` + ns + `,"operationType":"insert","wallTime":1767323045678}`},
		{`{"_id": 7}`, `{"_id":{"_data":"82AB"},"clusterTime":-2087451000,"documentKey":{"_id":7},` + ns + `,"operationType":"delete"}`},
		{`{"_id": 7}`, `{"_id":{"_id":7,"copyingData":true},"documentKey":{"_id":7},"fullDocument":{"_id":7,"total":"B8Y="},` + ns + `,"operationType":"insert"}`},
		{`{"_id": 7}`, `{"_id":"{\"_data\": \"82AB\"}","operationType":"insert","fullDocument":{"_id":7,"at":5},` + ns + `,"documentKey":"{\"_id\": 7}"}`},
		{`{"_id": ` + oid + `}`, `{"_id":` + text + `,"total":"B8Y="}`},
		{`{"_id": 7}`, `{"_id":7,"total":"B8Y="}`},
		{`{"_id":"a"}`, `{"_id":"a","total":"B8Y="}`},
	} {
		for _, value := range []string{c.value, wrapped + c.value + "}"} {
			err := new(Decoder).Decode([]byte(c.key), []byte(value), new(Decoded))
			if !errors.Is(err, ErrSchemaValues) || !strings.Contains(err.Error(), "output.schema.infer.value") {
				t.Errorf("%s gave %v", value, err)
			}
		}
	}

	// The connector's default schema has the documents as text.
	value := `{"_id":"{\"_data\": \"82AB\"}","operationType":"insert","fullDocument":` + strconv.Quote(`{"_id": `+oid+`, "total": {"$numberDecimal": "19.90"}}`) +
		`,` + ns + `,"documentKey":` + strconv.Quote(`{"_id": `+oid+`}`) + `,"clusterTime":"{\"$timestamp\": {\"t\": 1, \"i\": 1}}"}`
	var got Decoded
	if err := new(Decoder).Decode(nil, []byte(value), &got); err != nil || got.ID.Type != bson.TypeObjectID || got.Document.Lookup("total").Type != bson.TypeDecimal128 {
		t.Errorf("got %s, %v", got.Document, err)
	}
}

func TestAnUnwrappedDocumentThatLooksLikeAnEventIsADocument(t *testing.T) {
	const value = `{"_id": 7, "operationType": "delete", "ns": {"db": "shop", "coll": "orders"}, "documentKey": {"_id": 8}}`
	var got Decoded
	if err := new(Decoder).Decode([]byte(`{"_id": 7}`), []byte(value), &got); err != nil || got.Op != pipeline.OpReplace || got.Key != "7" {
		t.Errorf("got %s, %v", summarize(&got.Event), err)
	}
}

// lifeOfDocument returns a copy, an insert, an update and a delete of the document with the key, which is JSON.
func lifeOfDocument(key string, byDocumentKey bool) []*pipeline.Event {
	var events []*pipeline.Event
	for _, op := range []pipeline.Op{pipeline.OpCopy, pipeline.OpInsert, pipeline.OpUpdate, pipeline.OpDelete} {
		e := event(op, `"clusterTime": {"$timestamp": {"t": 1, "i": 1}}, "documentKey": `+key)
		if op != pipeline.OpDelete {
			e.Document = raw(key)
		}
		if op == pipeline.OpCopy {
			e.Raw = nil
		}
		if op == pipeline.OpUpdate {
			e.Delta = new(pipeline.Delta)
		}
		if byDocumentKey {
			e.ID = documentValue(raw(key))
		}
		events = append(events, e)
	}
	return events
}

func encodeAll(t *testing.T, opts Options, events []*pipeline.Event) (all []Record) {
	t.Helper()
	enc := newEncoder(t, opts)
	for _, e := range events {
		records, err := encode(enc, e)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, records...)
	}
	return all
}

func wantKeys(t *testing.T, opts Options, d *Decoder, records []Record, want string) {
	t.Helper()
	events, err := decodeAll(d, records)
	if err != nil {
		t.Errorf("%+v: record %d: %v", opts, len(events), err)
	}
	for i, e := range events {
		if id, _ := bsonjson.AppendKey(nil, e.ID); e.Op != "" && (e.Key != want || string(id) != want) {
			t.Errorf("%+v: %s %s has the key %s and the id %s, want %s", opts, records[i].Key, records[i].Value, e.Key, id, want)
		}
	}
}

func TestRecordsKeyedByTheDocumentKeyReadBack(t *testing.T) {
	for _, opts := range everyFormat() {
		if opts.Format == Debezium && opts.Unwrap != "" {
			continue
		}
		opts.DocumentKey = true
		for _, key := range []string{`{"_id":7}`, `{"t":"a","_id":7}`, `{"id":"1","_id":7}`, `{"_id":7,"t":"a"}`} {
			records := encodeAll(t, opts, lifeOfDocument(key, true))
			wantKeys(t, opts, &Decoder{DocumentKey: true}, records, key)
			last := records[len(records)-1]
			alone := []Record{{Key: last.Key}} // as compaction leaves a tombstone
			wantKeys(t, opts, &Decoder{DocumentKey: true}, alone, key)

			if key == `{"_id":7}` {
				wantKeys(t, opts, new(Decoder), append(records[:3:3], alone...), "7")
				wantKeys(t, opts, new(Decoder), records, "7")
			} else if _, err := decodeAll(new(Decoder), records); opts.Unwrap == "" && !errors.Is(err, ErrShardKeyed) {
				t.Errorf("%+v: a reader by _id got %v for %s", opts, err, key)
			}
		}
	}
}

func TestAnIDThatLooksLikeADocumentKeyIsAnID(t *testing.T) {
	for _, opts := range everyFormat() {
		if opts.Format != Debezium || opts.Unwrap == "" {
			records := encodeAll(t, opts, lifeOfDocument(`{"_id":{"t":"a","_id":7}}`, false))
			wantKeys(t, opts, new(Decoder), records, `{"t":"a","_id":7}`)
		}
	}
}

func TestRecordsKeyedByIDGiveADocumentKeyOnlyIfTheyHaveIt(t *testing.T) {
	const key = `{"t":"a","_id":7}`
	for _, opts := range everyFormat() {
		if opts.Format == Debezium && opts.Unwrap != "" {
			continue
		}
		life := lifeOfDocument(key, false)
		rekeyed := lifeOfDocument(key, false)[2]
		rekeyed.Document = raw(`{"t":"b","_id":7}`)
		refused := [][]*pipeline.Event{life, {rekeyed}}
		if opts.Format == Debezium {
			refused = append(refused, life[1:2], life[3:])
		} else {
			wantKeys(t, opts, &Decoder{DocumentKey: true}, encodeAll(t, opts, life[1:]), key)
		}
		for _, events := range refused {
			if _, err := decodeAll(&Decoder{DocumentKey: true}, encodeAll(t, opts, events)); !errors.Is(err, ErrNoDocumentKey) {
				t.Errorf("%+v: the %s gave %v", opts, events[0].Op, err)
			}
		}
	}

	got, err := decodeAll(&Decoder{DocumentKey: true}, encodeAll(t, Options{}, []*pipeline.Event{moved()}))
	if err != nil || got[0].Op != pipeline.OpDelete || got[0].Key != `{"zone":"eu","_id":7}` || got[0].After() != nil {
		t.Errorf("a move gave %+v, %v", got, err)
	}
}
