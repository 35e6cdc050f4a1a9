package avro_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/linkedin/goavro/v2"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/schemaregistry"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

var orders = pipeline.Namespace{Database: "shop", Collection: "orders"}

// fixture writes one topic, and reads it with goavro and a registry client of its own.
type fixture struct {
	*testing.T
	topic    string
	registry *avro.Registry
	encoder  *avro.Encoder
	client   *sr.Client
}

func newFake(t *testing.T) *srfake.Registry {
	fake := srfake.New()
	t.Cleanup(fake.Close)
	return fake
}

func newFixture(t *testing.T, config schemaregistry.Config, topic string) *fixture {
	f := &fixture{T: t, topic: topic}
	var err error
	f.registry, err = avro.NewRegistry(config)
	f.must(err)
	t.Cleanup(f.registry.Close)
	f.client, err = sr.NewClient(sr.URLs(config.URL))
	f.must(err)
	f.restart()
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// restart forgets what the encoder knows, as a new process does.
func (f *fixture) restart() { f.encoder = avro.NewEncoder(f.registry) }

// typed returns a document in Extended JSON as format.ShapeValue has it.
func (f *fixture) typed(text string) []byte {
	f.Helper()
	var doc bson.Raw
	f.must(bson.UnmarshalExtJSON([]byte(text), false, &doc))
	return append([]byte{byte(bson.TypeEmbeddedDocument)}, doc...)
}

func (f *fixture) tryValue(shape format.Shape, data []byte) ([]byte, error) {
	r, err := f.encoder.Encode(f.Context(), format.Record{Topic: f.topic, Value: data, ValueShape: shape})
	return bytes.Clone(r.Value), err
}

// document encodes an unwrapped document, and checks that verify would find it unchanged.
func (f *fixture) document(text string) []byte {
	f.Helper()
	encoded, err := f.tryValue(format.ShapeValue, f.typed(text))
	f.must(err)
	// In a route with a key, a header identifies the document, which then needs no _id.
	byKey := []route.Route{{Collections: []string{"orders"}, Key: "k"}}
	reader, err := format.NewReader(format.Options{Format: format.Debezium, TopicPrefix: "cdc", Unwrap: format.DeletesDrop, Avro: true, Routes: byKey})
	f.must(err)
	value, err := format.ShapeValue.Parse(new([]byte), f.typed(text))
	f.must(err)
	published, err := format.ShapeValue.AppendJSON(nil, value)
	f.must(err)
	contentOf := func(value []byte) string {
		record := format.StoredRecord([]byte(`{"id":1}`), value, func(string) []byte { return []byte("{}") })
		return string(reader.Read(format.Collection{Namespace: orders, Match: "orders"}, record).Content)
	}
	if got, want := contentOf([]byte(f.ownJSON(encoded, format.ShapeValue))), contentOf(published); got != want || want == "" {
		f.Fatalf("%s\nis read back as %s\nand not as      %s", text, got, want)
	}
	return encoded
}

func (f *fixture) key(text string) string {
	f.Helper()
	r, err := f.encoder.Encode(f.Context(), format.Record{Topic: f.topic, Key: f.typed(text), KeyShape: format.ShapeValue})
	f.must(err)
	f.decode(r.Key)
	return string(r.Key)
}

func (f *fixture) ownJSON(encoded []byte, shape format.Shape) string {
	f.Helper()
	decoder := avro.Decoder{Registry: f.registry}
	_, text, err := decoder.Decode(f.Context(), nil, encoded, shape, shape)
	f.must(err)
	return string(text)
}

func (f *fixture) register(suffix, schema string, references ...sr.SchemaReference) int {
	f.Helper()
	id, err := f.client.RegisterSchema(f.Context(), f.topic+suffix, sr.Schema{Schema: schema, References: references}, -1, -1)
	f.must(err)
	return id
}

func (f *fixture) versions(suffix string) int {
	f.Helper()
	versions, err := f.client.SubjectVersions(f.Context(), f.topic+suffix)
	f.must(err)
	return len(versions)
}

func schemaID(encoded []byte) int { return int(binary.BigEndian.Uint32(encoded[1:])) }

func (f *fixture) schemaOf(encoded []byte) string {
	f.Helper()
	stored, err := f.client.SchemaByID(f.Context(), schemaID(encoded))
	f.must(err)
	return stored.Schema
}

// decode returns what goavro reads, as JSON. A union's value is an object whose one member names the branch.
func (f *fixture) decode(encoded []byte) string {
	f.Helper()
	codec, err := goavro.NewCodec(f.schemaOf(encoded))
	f.must(err)
	native, rest, err := codec.NativeFromBinary(encoded[5:])
	f.must(err)
	if encoded[0] != 0 || len(rest) > 0 {
		f.Fatalf("%x is not a zero byte, an id and one value", encoded)
	}
	text, err := json.Marshal(native)
	f.must(err)
	return string(text)
}

// wantJSON ignores the order of members.
func (f *fixture) wantJSON(got, want string) {
	f.Helper()
	var values [2]any
	for i, text := range []string{got, want} {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		f.must(decoder.Decode(&values[i]))
	}
	if diff := cmp.Diff(values[1], values[0]); diff != "" {
		f.Errorf("%s differs (-want +got):\n%s", got, diff)
	}
}

func (f *fixture) wantFault(err error, cause recovery.Cause, parts ...string) {
	f.Helper()
	fault, ok := errors.AsType[*recovery.Fault](err)
	if !ok || fault.Cause != cause {
		f.Fatalf("got %v, want a fault with the cause %s", err, cause)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			f.Errorf("%q lacks %q", err, part)
		}
	}
}
