package fromconnector

import (
	"slices"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	debezium = `
		connector.class=io.debezium.connector.mongodb.MongoDbConnector
		topic.prefix=cdc
		key.converter=JSON
		key.converter.schemas.enable=false
		value.converter=JSON
		value.converter.schemas.enable=false
	`
	mongoKafka = `
		connector.class=com.mongodb.kafka.connect.MongoSourceConnector
		key.converter=STRING
		value.converter=STRING
	`
	twoCollections = debezium + "collection.include.list=shop.orders,shop.customers\n"
	wholeDatabase  = debezium + "database.include.list=shop\n"
	unwrapped      = twoCollections + "transforms=u\ntransforms.u.type=UNWRAP\n"
	mongoKafkaShop = mongoKafka + "database=shop\n"
)

var classes = strings.NewReplacer(
	"=JSON", "="+jsonConverterClass, "=AVRO", "="+avroConverterClass, "=STRING", "=org.apache.kafka.connect.storage.StringConverter",
	"=UNWRAP", "=io.debezium.connector.mongodb.transforms.ExtractNewDocumentState",
	"=OUTBOX", "=io.debezium.connector.mongodb.transforms.outbox.MongoEventRouter",
	"=ROUTER", "=io.debezium.transforms.ByLogicalTableRouter", "=KAFKA.", "=org.apache.kafka.connect.transforms.",
)

// settingsOf reads lines of KEY=VALUE with no escapes, and with short names for classes. A later line wins.
func settingsOf(lines string) Settings {
	settings := Settings{}
	for line := range strings.Lines(classes.Replace(lines)) {
		if key, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok {
			settings[key] = value
		}
	}
	return settings
}

// converted is a result together with its loaded file.
type converted struct {
	Result
	file *config.File
}

func convert(t testing.TB, settings Settings, options Options) converted {
	t.Helper()
	result, err := Convert(settings, options)
	if err != nil {
		t.Fatal(err)
	}
	return load(t, result)
}

// load gives the file only the variables that the result lists.
func load(t testing.TB, result Result) converted {
	t.Helper()
	file, err := config.Parse("tidemark.yaml", result.File, func(name string) (string, bool) {
		value, _ := exampleOf(name)
		return value, slices.ContainsFunc(result.Variables, func(v Variable) bool { return v.Name == name })
	})
	if err != nil {
		t.Fatalf("%v\n%s", err, result.File)
	}
	return converted{result, file}
}

func (c converted) leftKeys() (keys []string) {
	for _, left := range c.Left {
		keys = append(keys, left.Keys...)
	}
	return keys
}

// body returns the file without its comments, and with one space for any white space.
func (c converted) body() string {
	_, body, _ := strings.Cut(string(c.File), "\nname: ")
	return strings.Join(strings.Fields(body), " ") + " "
}

// topicOf returns the topic that the loaded file gives a collection, or "-" if it is not published.
func (c converted) topicOf(t *testing.T, namespace string) string {
	t.Helper()
	database, collection, _ := strings.Cut(namespace, ".")
	ns, name := pipeline.Namespace{Database: database, Collection: collection}, namespace
	if watched := c.file.Source.Database(); watched == database {
		name = collection
	} else if watched != "" {
		return "-"
	}
	k := c.file.Sinks[0].Kafka
	selects := func(need pipeline.Need) bool { return need.Selects(name) && !need.Excludes(ns, name) }
	if !slices.ContainsFunc(k.Format.Needs(k.Collections, k.Patterns, nil), selects) {
		return "-"
	}
	encoder, err := format.New(k.Format)
	if err != nil {
		t.Fatal(err)
	}
	return encoder.TopicName(format.Collection{Namespace: ns, Match: name})
}
