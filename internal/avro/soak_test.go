//go:build soak

package avro_test

import (
	"errors"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/schemaregistry"
)

func TestSoakAvroWithApicurio(t *testing.T) {
	registry, err := servers.StartRegistry(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = registry.Close() }()
	f := newFixture(t, schemaregistry.Config{URL: registry.URL()}, "refused")

	// Confluent's registry has this level by default, and Apicurio has none.
	rule := strings.NewReader(`{"type":"COMPATIBILITY","config":"BACKWARD"}`)
	reply, err := http.Post("http://"+registry.Address()+"/apis/registry/v2/admin/rules", "application/json", rule)
	f.must(err)
	f.must(reply.Body.Close())
	testWithRegistry(t, registry.URL())

	f.register("-value", `{"type":"record","name":"Envelope","namespace":"refused","fields":[{"name":"op","type":"long"}]}`)
	_, err = f.tryValue(format.ShapeDebeziumEnvelope, []byte(debeziumUpdate))
	f.wantFault(err, recovery.SchemaRefused, "status 409", `"source"`)
	t.Log(err)
	_, err = f.registry.Check(t.Context())
	f.must(err)
	_, _, err = (&avro.Decoder{Registry: f.registry}).Decode(t.Context(), nil, []byte{0, 0, 0, 99, 0, 0}, 0, 0)
	if !errors.Is(err, avro.ErrUnknownSchema) {
		t.Errorf("an unknown id gave %v", err)
	}
}

func TestSoakASilentRegistryIsAnOutage(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = silent.Close() }()
	f := newFixture(t, schemaregistry.Config{URL: "http://" + silent.Addr().String()}, "t")
	_, err = f.tryValue(format.ShapeText, []byte("x"))
	f.wantFault(err, recovery.RegistryUnreachable)
}
