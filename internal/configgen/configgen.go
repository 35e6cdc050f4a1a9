// Package configgen writes a first configuration from a sample of a database.
package configgen

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/sample"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Setup is what the file connects.
type Setup struct {
	MongoDB  URL
	Database string
	Postgres URL      // zero for no Postgres sink
	Brokers  []string // none for no Kafka sink
}

// URL is written out, or else read from a variable.
type URL struct{ Literal, Variable string }

func (u URL) String() string {
	if u.Variable != "" {
		return "${" + u.Variable + "}"
	}
	return value(u.Literal)
}

// Variables returns those that the file needs in its environment.
func (s Setup) Variables() []string {
	return slices.DeleteFunc([]string{s.MongoDB.Variable, s.Postgres.Variable}, func(name string) bool { return name == "" })
}

// File returns a configuration that package config accepts. Where a column for each field would make it
// too large for that, the tables get fewer.
func (s Setup) File(collections []*sample.Collection) ([]byte, error) {
	var usable []*sample.Collection
	var skipped []string
	for _, c := range collections {
		switch {
		case c.Unwatchable != "":
			skipped = append(skipped, fmt.Sprintf("%s is %s.", key(c.Name), c.Unwatchable))
		case mayHoldSecret(c.Name) || config.CheckCollection(s.Database, c.Name) != nil:
			skipped = append(skipped, "One collection has a name that this file cannot hold.")
		default:
			usable = append(usable, c)
		}
	}
	if len(usable) == 0 && s.Postgres != (URL{}) {
		return nil, fmt.Errorf("the database %s has no collection to make a table of; check its name and letter case, or create one first", s.Database)
	}
	for limit := maxColumns; ; limit /= 2 {
		text := s.write(usable, skipped, limit)
		_, err := config.Parse("tidemark.yaml", text, standIn)
		switch {
		case err == nil:
			return text, nil
		case limit == 0 || !errors.Is(err, config.ErrTooLarge):
			return nil, fmt.Errorf("the configuration for %d collections would be refused: %w", len(usable), err)
		}
	}
}

// standIn has a URL of the right form for each variable.
func standIn(variable string) (string, bool) {
	if variable == MongoDBVariable {
		return "mongodb://host", true
	}
	return "postgres://host", variable == PostgresVariable
}

// The variables that stand for URLs.
const (
	MongoDBVariable  = "MONGODB_URL"
	PostgresVariable = "POSTGRES_URL"
)

// page is a file that is being written.
type page struct{ text []byte }

func (p *page) line(depth int, format string, args ...any) {
	p.text = append(p.text, strings.Repeat("  ", depth)...)
	p.text = append(fmt.Appendf(p.text, format, args...), '\n')
}

func (s Setup) write(collections []*sample.Collection, skipped []string, columnLimit int) []byte {
	p := new(page)
	p.line(0, "# Written by `tidemark init` from a sample of each collection. Start it with `tidemark run`.")
	if variables := s.Variables(); len(variables) > 0 {
		p.line(0, "# First export %s: this file holds no password.", strings.Join(variables, " and "))
	}
	if len(skipped) > 0 {
		p.line(0, "#\n# Left out, because they cannot be followed:\n#   %s", strings.Join(skipped, "\n#   "))
	}
	p.line(0, "name: %s # a stream is called NAME/SINK", value(columnName(s.Database)))
	p.line(0, "source:")
	p.line(1, "mongodb:")
	p.line(2, "url: %s", s.MongoDB)
	p.line(2, "database: %s", value(s.Database))
	p.line(2, "start: copy # the documents that exist, and every change from then on")
	p.line(0, "sinks:")
	if s.Postgres != (URL{}) {
		p.line(1, "readmodel:")
		p.line(2, "# A document that does not fit its table halts the stream, which names it and the column. With park,")
		p.line(2, "# the others go on, its row is missing or stale until it is mended, and `tidemark dlq list` shows it.")
		p.line(2, "# on_bad_event: park")
		p.line(2, "postgres:")
		p.line(3, "url: %s", s.Postgres)
		p.line(3, "# Beside each column are the types that were seen, and how often. A field without a column is not")
		p.line(3, "# kept, unless the table has the whole document, as in doc: {path: ., type: jsonb}")
		p.line(3, "tables:")
		p.tables(collections, columnLimit)
	}
	if len(s.Brokers) > 0 {
		s.kafka(p, collections)
	}
	return p.text
}

func (s Setup) kafka(p *page, collections []*sample.Collection) {
	const prefix = "cdc"
	brokers := make([]string, len(s.Brokers))
	for i, broker := range s.Brokers {
		brokers[i] = value(broker)
	}
	p.line(1, "events:")
	p.line(2, "# A record that its topic cannot take, such as one that is too large, halts the stream. With park, the others go on.")
	p.line(2, "# on_bad_event: park")
	p.line(2, "kafka:")
	p.line(3, "brokers: [%s]", strings.Join(brokers, ", "))
	p.line(3, "topic_prefix: %s # every collection is published, to PREFIX.DATABASE.COLLECTION", prefix)

	topics, _ := format.New(format.Options{Format: format.Tidemark, TopicPrefix: prefix}) // these options are valid
	var colliding []string
	for _, c := range collections {
		if _, err := topics.Topic(pipeline.Namespace{Database: s.Database, Collection: c.Name}); err != nil {
			colliding = append(colliding, value(s.collectionItem(c.Name)))
		}
	}
	if len(colliding) > 0 {
		p.line(3, "# Kafka could not tell the topics of these from another collection's. Give them a sink with another prefix.")
		p.line(3, "exclude_collections: [%s]", strings.Join(colliding, ", "))
	}
}

// collectionItem keeps a name from being read as a pattern or as DATABASE.COLLECTION.
func (s Setup) collectionItem(name string) string {
	entry, err := format.ParseExclusion(name)
	if err != nil || entry.Pattern != nil {
		return "/^" + regexp.QuoteMeta(name) + "$/"
	}
	if strings.HasPrefix(name, s.Database+".") {
		return s.Database + "." + name
	}
	return name
}
