package kafka_test

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

func TestEachSinkLinksOnlyItsOwnClient(t *testing.T) {
	for sink, clients := range map[string]struct{ own, others []string }{
		"../postgres":            {own: []string{"jackc/pgx"}, others: []string{"kafka-go", "franz-go", "avro"}},
		".":                      {own: []string{"kafka-go"}, others: []string{"jackc/pgx", "franz-go/pkg/kgo", "goavro", "x/oauth2", "github.com/aws"}},
		"../../sources/kafka":    {own: []string{"kafka-go"}, others: []string{"x/oauth2", "github.com/aws"}},
		"../../sasl/oauthbearer": {own: []string{"x/oauth2"}, others: []string{"github.com/aws"}},
		"../../sasl/mskiam":      {own: []string{"github.com/aws"}, others: []string{"x/oauth2"}},
	} {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", sink, "../../sources/mongodb").Output()
		if err != nil {
			t.Fatal(err)
		}
		for _, client := range slices.Concat(clients.own, clients.others) {
			if linked := strings.Contains(string(out), client); linked != slices.Contains(clients.own, client) {
				t.Errorf("whether %s links %s is %t", sink, client, linked)
			}
		}
	}
}

func TestMistakesAreReportedBeforeAnyConnection(t *testing.T) {
	brokers := []string{"127.0.0.1:9092"}
	for want, sink := range map[string]*kafka.Sink{
		"no Kafka broker":   kafka.New(kafka.Config{}),
		"HOST:PORT":         kafka.New(kafka.Config{Brokers: []string{"user:secret@127.0.0.1"}}),
		`"brotli"`:          kafka.New(kafka.Config{Brokers: brokers, Compression: "brotli"}),
		"-1 partitions":     kafka.New(kafka.Config{Brokers: brokers, Partitions: -1}),
		"SchemaRegistry":    kafka.New(kafka.Config{Brokers: brokers}, kafka.Bridge(kafka.BridgeConfig{Avro: true})),
		"Bridge or Project": kafka.New(kafka.Config{Brokers: brokers}, kafka.Projector{}),
		"avro":              kafka.New(kafka.Config{Brokers: brokers}, kafka.Bridge(kafka.BridgeConfig{Format: "avro"})),
	} {
		err := sink.Prepare(t.Context())
		if wrong := isFault(err, recovery.Misconfigured, want); wrong != nil {
			t.Error(wrong)
		} else if strings.Contains(err.Error(), "secret") {
			t.Errorf("a password shows in: %v", err)
		}
	}
}

func TestChangesWithNoCopyAreATargetOfTheirOwn(t *testing.T) {
	project := func(collection string, options ...kafka.ProjectorOption) kafka.Projector {
		return kafka.Project[bson.Raw](collection, nil, options...)
	}
	needs := kafka.New(kafka.Config{},
		project("outbox", kafka.NoCopy()), project("outbox", kafka.NoCopy()),
		project("orders", kafka.NoCopy()), project("orders"),
		project("audit", kafka.NoCopy()), kafka.Bridge(kafka.BridgeConfig{Patterns: []*regexp.Regexp{regexp.MustCompile("^a")}}),
	).Needs()
	for _, need := range needs {
		if need.NoCopy != (need.Target == "changes("+need.Collection+")") || (need.Refill == pipeline.RefillPublish) != (need.Pattern != nil) {
			t.Errorf("got %+v", need)
		}
	}
}

func TestScriptQuotesWhatItIsGiven(t *testing.T) {
	const id = `it's "$HOME" *`
	sink := kafka.New(kafka.Config{Brokers: []string{"[::1]:9092"}, TransactionalID: id, TopicConfig: map[string]string{"note": "two\nlines"}},
		kafka.Bridge(kafka.BridgeConfig{TopicPrefix: "cdc"}))
	script, err := commands(sink.Script("my shop/events"), t.TempDir(), "PRINCIPAL=User:CN=a b")
	if err != nil || len(script) != 4 {
		t.Fatalf("the script ran %q (%v)", script, err)
	}
	got := slices.Concat(script[0]["--bootstrap-server"], script[0]["--topic"], script[2]["--allow-principal"], script[2]["--transactional-id"], script[3]["--topic"])
	if want := []string{"[::1]:9092", "tidemark.my_shop.events.checkpoint", "User:CN=a b", id, "cdc."}; !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestWithoutTransactionsTopicsCountAsOccupied(t *testing.T) {
	for _, atLeastOnce := range []bool{false, true} {
		sink := kafka.New(kafka.Config{Brokers: []string{"127.0.0.1:1"}, AtLeastOnce: atLeastOnce}, kafka.Bridge(kafka.BridgeConfig{}))
		if shape, err := sink.Fit(t.Context(), "*", false); err != nil || shape.Occupied != atLeastOnce {
			t.Errorf("with AtLeastOnce %t, Fit = %+v, %v", atLeastOnce, shape, err)
		}
	}
}
