package avro_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/schemaregistry"
)

func TestARegistrysFailureIsNeverABadEvent(t *testing.T) {
	fake := newFake(t)
	f := newFixture(t, schemaregistry.Config{URL: fake.URL(), Username: "user", Password: "hunter2"}, "t")
	encoded := f.document(`{"a":1}`)
	for status, cause := range map[int]recovery.Cause{
		200: recovery.RegistryUnreachable, 404: recovery.RegistryUnreachable, 429: recovery.RegistryUnreachable,
		503: recovery.RegistryUnreachable, 401: recovery.RegistryRefused, 403: recovery.RegistryRefused,
	} {
		fake.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
			http.Error(w, "<html>a proxy's page for user:hunter2</html>", status)
			return true
		})
		_, writeErr := f.tryValue(format.ShapeValue, f.typed(`{"b":1}`))
		_, _, readErr := (&avro.Decoder{Registry: f.registry}).Decode(t.Context(), nil, []byte{0, 0, 0, 0, 99, 0}, 0, 0)
		_, checkErr := f.registry.Check(t.Context())
		for _, err := range []error{writeErr, readErr, checkErr} {
			f.wantFault(err, cause)
			if strings.Contains(err.Error(), "hunter2") {
				t.Errorf("the password is in %q", err)
			}
		}
		if again := f.document(`{"a":1}`); string(again) != string(encoded) {
			t.Error("a known schema was not used during the outage")
		}
		fake.ClearInterceptors()
	}
	f.document(`{"b":1}`)

	ctx, cancel := context.WithCancel(t.Context())
	fake.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		cancel()
		<-r.Context().Done()
		return true
	})
	_, err := f.encoder.Encode(ctx, format.Record{Topic: "other", Value: []byte("x"), ValueShape: format.ShapeText})
	f.wantFault(err, recovery.RegistryUnreachable)
	fake.Close()
	_, err = f.tryValue(format.ShapeValue, f.typed(`{"c":1}`))
	f.wantFault(err, recovery.RegistryUnreachable, "connection refused")
}

func refuseRegistrations(w http.ResponseWriter, r *http.Request) bool {
	if r.Method == http.MethodPost {
		http.Error(w, `{"error_code":409,"message":"incompatible"}`, http.StatusConflict)
	}
	return r.Method == http.MethodPost
}

func TestARefusedSchemaNamesTheField(t *testing.T) {
	fake := newFake(t)
	f := newFixture(t, schemaregistry.Config{URL: fake.URL()}, "t")
	f.document(`{"a":{"b":1},"c":1}`)
	fake.Intercept(refuseRegistrations)
	_, err := f.tryValue(format.ShapeValue, f.typed(`{"a":{"b":"secret"},"c":2}`))
	f.wantFault(err, recovery.SchemaRefused, `t-value needs a new version for the field "a.b"`, "incompatible")
	_, err = f.tryValue(format.ShapeDebeziumEnvelope, []byte(debeziumUpdate))
	f.wantFault(err, recovery.SchemaRefused, `for the field "after"`)
	fake.ClearInterceptors()

	f.must(fake.SetMode("t-value", sr.ModeReadOnly))
	_, err = f.tryValue(format.ShapeValue, f.typed(`{"d":1}`))
	f.wantFault(err, recovery.SchemaRefused, `"d"`, "read-only")

	f = newFixture(t, schemaregistry.Config{URL: fake.URL(), ReadOnly: true}, "t")
	f.document(`{"c":5}`)
	_, err = f.tryValue(format.ShapeValue, f.typed(`{"e":1}`))
	f.wantFault(err, recovery.SchemaRefused, `"e"`, "register: false")
}

func TestARefusalThatAnotherProducerCausedIsTriedAgain(t *testing.T) {
	fake := newFake(t)
	f := newFixture(t, schemaregistry.Config{URL: fake.URL()}, "t")
	var overtaken atomic.Bool
	fake.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodPost || overtaken.Swap(true) {
			return false
		}
		fake.SeedSchema("t-value", 1, 1, sr.Schema{Schema: `{"type":"record","name":"t","fields":[{"name":"a","type":["null","string"]}]}`})
		return refuseRegistrations(w, r)
	})
	f.wantJSON(f.decode(f.document(`{"a":1}`)), `{"a":{"int":1}}`)
}

func TestADocumentThatNoSchemaDescribesIsABadEvent(t *testing.T) {
	f := newFixture(t, schemaregistry.Config{URL: newFake(t).URL()}, "t")
	f.document(`{"a":1}`)
	_, err := f.tryValue(format.ShapeValue, f.typed(`{"a":1,"a":2}`))
	f.wantFault(err, recovery.BadEvent, `"a" twice`)
	var members []string
	for i := range 2001 {
		members = append(members, fmt.Sprintf(`"k%d":1`, i))
	}
	_, err = f.tryValue(format.ShapeValue, f.typed(`{"byID":{`+strings.Join(members, ",")+`}}`))
	f.wantFault(err, recovery.BadEvent, `"byID.k`, "2000 fields")
	if f.versions("-value") != 1 {
		t.Error("a bad event has added a version")
	}
}

func TestTheURLKeepsItsPathAndItsLoginIsNeverShown(t *testing.T) {
	fake := srfake.NewRegistry(srfake.WithAuth("Basic " + base64.StdEncoding.EncodeToString([]byte("user:hunter2"))))
	server := httptest.NewTLSServer(http.StripPrefix("/apis/v6", fake.Handler()))
	defer server.Close()
	closed := httptest.NewTLSServer(nil)
	closed.Close()
	trusted := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	trusted.RootCAs.AddCert(server.Certificate())
	withLogin := strings.Replace(server.URL, "//", "//user:hunter2@", 1)
	for _, c := range []struct {
		config schemaregistry.Config
		want   string
	}{
		{schemaregistry.Config{URL: closed.URL + ", " + server.URL + "/apis/v6/", Username: "user", Password: "hunter2", TLS: trusted}, "answers"},
		{schemaregistry.Config{URL: withLogin + "/apis/v6", TLS: trusted}, "answers"},
		{schemaregistry.Config{URL: withLogin + "/apis/v6", Username: "user", Password: "hunter3", TLS: trusted}, "registry-refused"},
		{schemaregistry.Config{URL: withLogin + "/apis/v6"}, "tls.ca_file"},
		{schemaregistry.Config{URL: withLogin, TLS: trusted}, "Check the path"},
		{schemaregistry.Config{URL: "http://127.0.0.1:1/hunter2@127.0.0.1"}, "misplaced @"},
		{schemaregistry.Config{URL: "user:hunter2@127.0.0.1"}, "not of the form"},
		{schemaregistry.Config{URL: "http://127.0.0.1:1", TLS: trusted}, "https://"},
	} {
		var text string
		registry, err := avro.NewRegistry(c.config)
		if err == nil {
			text, err = registry.Check(t.Context())
			registry.Close()
		}
		if err != nil {
			text = err.Error()
		}
		if !strings.Contains(text, c.want) || strings.Contains(text, "hunter") {
			t.Errorf("%s gave %q, want %q and no password", c.config.URL, text, c.want)
		}
	}
}

func TestUnreadableAvroIsTheRecordsFault(t *testing.T) {
	f := newFixture(t, schemaregistry.Config{URL: newFake(t).URL()}, "t")
	decoder := avro.Decoder{Registry: f.registry}
	whole := f.document(`{"s":"secret","d":1.5,"list":[true,{"$date":"2026-01-02T03:04:05Z"}]}`)
	loop := f.register("-loop", `{"type":"record","name":"L","fields":[{"name":"l","type":["null","L"]}]}`)
	broken := [][]byte{append(whole[:len(whole):len(whole)], 0), append([]byte{0, 0, 0, 0, byte(loop)}, strings.Repeat("\x02", 1<<16)...)}
	for size := 5; size < len(whole); size++ {
		broken = append(broken, whole[:size], append(whole[:size:size], 0xfe, 0xff, 0xff, 0xff, 0x7f, 0x7f, 0x7f, 0x7f, 0x7f))
	}
	for _, data := range broken {
		if _, _, err := decoder.Decode(t.Context(), nil, data, 0, 0); err == nil || avro.IsOutage(err) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.40x gave %v", data, err)
		}
	}
	if _, _, err := decoder.Decode(t.Context(), nil, []byte{0, 0, 0, 0, 99, 0}, 0, 0); !errors.Is(err, avro.ErrUnknownSchema) {
		t.Errorf("an unknown id gave %v", err)
	}
	if _, _, err := new(avro.Decoder).Decode(t.Context(), nil, whole, 0, 0); !errors.Is(err, avro.ErrNoRegistry) {
		t.Errorf("a decoder without a registry gave %v", err)
	}
}
