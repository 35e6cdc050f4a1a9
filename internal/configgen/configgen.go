// Package configgen writes the configuration that `tidemark init` prints, from a sample of a database.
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

// Setup names the servers that the configuration connects.
type Setup struct {
	MongoDB  URL
	Database string
	Postgres URL      // zero for no Postgres sink
	Brokers  []string // none for no Kafka sink
	// Relational asks for nested fields as columns and arrays as child tables. It needs a detailed sample.
	Relational bool
	// Chosen says that the collections are only some of the database's, so a Kafka sink must list them.
	Chosen bool
}

// URL is either written in the file, or read from the environment variable that the file names.
type URL struct{ Literal, Variable string }

func (u URL) String() string {
	if u.Variable != "" {
		return "${" + u.Variable + "}"
	}
	return value(u.Literal)
}

// Variables returns the environment variables that the file needs.
func (s Setup) Variables() []string {
	return slices.DeleteFunc([]string{s.MongoDB.Variable, s.Postgres.Variable}, func(name string) bool { return name == "" })
}

// File returns a configuration that package config accepts. If a column for each field would make the file too large,
// the tables get fewer columns.
func (s Setup) File(collections []*sample.Collection) ([]byte, error) {
	var usable []*sample.Collection
	var skipped []string
	for _, c := range collections {
		switch {
		case c.Unwatchable != "":
			skipped = append(skipped, fmt.Sprintf("%s is %s.", key(c.Name), c.Unwatchable))
		case mayHoldSecret(c.Name) || config.CheckCollection(s.Database, c.Name) != nil || s.wouldBeReadAsPattern(c.Name):
			skipped = append(skipped, "One collection has a name that cannot be written in this file.")
		default:
			usable = append(usable, c)
		}
	}
	if len(usable) == 0 && s.Chosen {
		return nil, fmt.Errorf("none of the chosen collections can be followed: %s", strings.Join(skipped, " "))
	}
	if len(usable) == 0 && s.Postgres != (URL{}) {
		return nil, fmt.Errorf("the database %s has no collection to make a table of; check its name and letter case, or create one first", s.Database)
	}
	for limit := maxColumns; ; limit /= 2 {
		text := s.write(usable, skipped, limit)
		_, err := config.Parse("tidemark.yaml", text, placeholderEnv)
		switch {
		case err == nil:
			return text, nil
		case limit == 0 || !errors.Is(err, config.ErrTooLarge):
			return nil, fmt.Errorf("the configuration for %d collections would not be valid: %w", len(usable), err)
		}
	}
}

// placeholderEnv gives each variable a URL of the right form, so that the file can be validated.
func placeholderEnv(variable string) (string, bool) {
	if variable == MongoDBVariable {
		return "mongodb://host", true
	}
	return "postgres://host", variable == PostgresVariable
}

// These environment variables hold the URLs that are not written in the file.
const (
	MongoDBVariable  = "MONGODB_URL"
	PostgresVariable = "POSTGRES_URL"
)

// yamlWriter builds the file line by line. A YAML encoder could not align the comments.
type yamlWriter struct{ text []byte }

func (w *yamlWriter) line(depth int, format string, args ...any) {
	w.text = append(w.text, strings.Repeat("  ", depth)...)
	w.text = append(fmt.Appendf(w.text, format, args...), '\n')
}

func (s Setup) write(collections []*sample.Collection, skipped []string, columnLimit int) []byte {
	w := new(yamlWriter)
	w.line(0, "# Written by `tidemark init` from a sample of each collection. Start it with `tidemark run`.")
	if variables := s.Variables(); len(variables) > 0 {
		w.line(0, "# First export %s: this file holds no password.", strings.Join(variables, " and "))
	}
	if len(skipped) > 0 {
		w.line(0, "#\n# These collections are skipped:\n#   %s", strings.Join(skipped, "\n#   "))
	}
	w.line(0, "name: %s # a stream is called NAME/SINK", value(columnName(s.Database)))
	w.line(0, "source:")
	w.line(1, "mongodb:")
	w.line(2, "url: %s", s.MongoDB)
	w.line(2, "database: %s", value(s.Database))
	w.line(2, "start: copy # copy the existing documents, then apply every change")
	w.line(0, "sinks:")
	if s.Postgres != (URL{}) {
		w.line(1, "readmodel:")
		w.line(2, "# A document that does not fit its table halts the stream, with an error that names the column. With park,")
		w.line(2, "# the stream continues, the row is missing or stale until you fix the document, and `tidemark dlq list` shows it.")
		w.line(2, "# on_bad_event: park")
		w.line(2, "postgres:")
		w.line(3, "url: %s", s.Postgres)
		w.line(3, "# Beside each column are the types that were seen, and how often. A field without a column is not")
		w.line(3, "# kept, unless the table has the whole document, as in doc: {path: ., type: jsonb}")
		w.line(3, "tables:")
		if s.Relational {
			w.relationalTables(collections, columnLimit)
		} else {
			w.tables(collections, columnLimit)
		}
	}
	if len(s.Brokers) > 0 {
		s.kafka(w, collections)
	}
	return w.text
}

func (s Setup) kafka(w *yamlWriter, collections []*sample.Collection) {
	prefix := format.DefaultTopicPrefix(format.Tidemark)
	w.line(1, "events:")
	w.line(2, "# A record that Kafka rejects, such as one that is too large, halts the stream. With park, the stream continues.")
	w.line(2, "# on_bad_event: park")
	w.line(2, "kafka:")
	w.line(3, "brokers: %s", flowList(s.Brokers, value))
	w.line(3, "topic_prefix: %s # each collection is published to PREFIX.DATABASE.COLLECTION", prefix)
	if s.Chosen {
		w.line(3, "collections: %s", flowList(collections, func(c *sample.Collection) string { return value(literalName(c.Name)) }))
	}

	topics, _ := format.New(format.Options{Format: format.Tidemark, TopicPrefix: prefix}) // these options are valid
	var colliding []string
	for _, c := range collections {
		if _, err := topics.Topic(format.Collection{Namespace: pipeline.Namespace{Database: s.Database, Collection: c.Name}}); err != nil {
			colliding = append(colliding, value(s.collectionItem(c.Name)))
		}
	}
	if len(colliding) > 0 {
		w.line(3, "# Each of these would get the same topic as another collection. Give them a sink with another prefix.")
		w.line(3, "exclude_collections: [%s]", strings.Join(colliding, ", "))
	}
}

func isBetweenSlashes(name string) bool {
	return len(name) > 1 && strings.HasPrefix(name, "/") && strings.HasSuffix(name, "/")
}

// wouldBeReadAsPattern reports whether the collection's table needs a from, which would not take the name as it is.
func (s Setup) wouldBeReadAsPattern(name string) bool {
	return s.Postgres != (URL{}) && isBetweenSlashes(name) && (s.Relational || tableName(name) != name)
}

// literalName writes a collection's name for a list in which a name between slashes would be a pattern.
func literalName(name string) string {
	if isBetweenSlashes(name) {
		return "/^" + regexp.QuoteMeta(name) + "$/"
	}
	return name
}

// collectionItem writes a name for exclude_collections so that it is not read as a pattern or as DATABASE.COLLECTION.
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
