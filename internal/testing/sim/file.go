package sim

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// File is a configuration that people edit: a table, and a topic for each selected collection. Its names are
// given without their database, and spelled as Database requires.
type File struct {
	// Database is "shop", which has the World's documents; or "", to read it by qualified names; or another, which is empty.
	Database string
	// From is the table's collection, or "" for no table.
	From         string
	TableMapping string
	// Names and Pattern select the topics' collections. Pattern is a class of letters, such as "[ab]".
	Names        []string
	Pattern      string
	TopicMapping string
	// WithExcludedField is a collection of which a field is excluded, if any.
	WithExcludedField string
	// TopicRefill is RefillRepeat or RefillPublish.
	TopicRefill pipeline.Refill
}

const tableTarget = "table"

// NewWithFiles is New for processes that each have a File.
func NewWithFiles(t testing.TB) *World {
	w := NewWithDocuments(t)
	w.files = true
	return w
}

// ProcessWith is Process in a World with files.
func (w *World) ProcessWith(name string, f File) *Process {
	p := w.Process(name)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.note("%s has the file %+v", name, f)
	p.file = &f
	return p
}

// prefix is what a Need puts before a collection's name.
func (f *File) prefix() string {
	if f.Database == "" {
		return namespace.Database + "."
	}
	return ""
}

func (f *File) hasDocuments() bool { return f.Database == "" || f.Database == namespace.Database }

func (f *File) needs() (needs []pipeline.Need) {
	if f.From != "" {
		needs = append(needs, pipeline.Need{Target: tableTarget, Collection: f.prefix() + f.From, Mapping: f.TableMapping, Refill: pipeline.RefillCompare})
	}
	topic := pipeline.Need{Mapping: f.TopicMapping, Refill: f.TopicRefill}
	if f.WithExcludedField != "" {
		topic.Exclusions = []pipeline.Exclusion{{Setting: "exclude_fields", Collection: f.prefix() + f.WithExcludedField, Paths: []string{"secret"}}}
	}
	for _, name := range f.Names {
		named := topic
		named.Collection = f.prefix() + name
		needs = append(needs, named)
	}
	if f.Pattern != "" {
		topic.Pattern = regexp.MustCompile("^" + regexp.QuoteMeta(f.prefix()) + f.Pattern + "$")
		needs = append(needs, topic)
	}
	return needs
}

// topicTarget returns the target that has a collection's topic, or "" if the collection is not selected.
func (f *File) topicTarget(collection string) string {
	switch {
	case slices.Contains(f.Names, collection):
		return f.prefix() + collection
	case strings.Contains(f.Pattern, collection):
		return "*"
	}
	return ""
}

// fileFeed gives the World's documents under the names that a File has for them.
type fileFeed struct {
	copier
	file *File
}

var _ pipeline.Resolver = fileFeed{}

func (f fileFeed) Scope() pipeline.Namespace { return pipeline.Namespace{Database: f.file.Database} }

func (fileFeed) Origin(checkpoint.Checkpoint) (cluster, database string) { return "", "" }

func (f fileFeed) bare(name string) string {
	if !f.file.hasDocuments() {
		return "none"
	}
	return strings.TrimPrefix(name, f.file.prefix())
}

func (f fileFeed) Collections(ctx context.Context, needs []pipeline.Need) (map[string]int64, error) {
	all, err := f.copier.Collections(ctx, []pipeline.Need{{Pattern: topicPattern}})
	selected := map[string]int64{}
	for _, need := range needs {
		if need.Pattern == nil {
			selected[need.Collection] = 0
		}
		for _, name := range Collections {
			if need.Selects(f.file.prefix()+name) && f.file.hasDocuments() {
				selected[f.file.prefix()+name] = all[name]
			}
		}
	}
	return selected, err
}

func (f fileFeed) Chunk(ctx context.Context, at checkpoint.Checkpoint, collection string, cursor []byte, limit int) (pipeline.Chunk, error) {
	chunk, err := f.copier.Chunk(ctx, at, f.bare(collection), cursor, limit)
	chunk.Events = f.file.respell(chunk.Events)
	return chunk, err
}

func (f fileFeed) Find(ctx context.Context, at checkpoint.Checkpoint, collection string, ids []bson.RawValue) (map[string]bson.Raw, int, error) {
	return f.copier.Find(ctx, at, f.bare(collection), ids)
}

func (f fileFeed) Reader(intent recovery.Intent) (pipeline.Reader, error) {
	reader, err := f.copier.Reader(intent)
	return fileReader{reader, f.file}, err
}

type fileReader struct {
	pipeline.Reader
	file *File
}

func (r fileReader) Next(ctx context.Context) (pipeline.Span, error) {
	span, err := r.Reader.Next(ctx)
	span.Events = r.file.respell(span.Events)
	return span, err
}

func (f *File) respell(events []pipeline.Event) []pipeline.Event {
	if !f.hasDocuments() {
		return nil
	}
	for i := range events {
		events[i].Match = f.prefix() + events[i].Match
	}
	return events
}
