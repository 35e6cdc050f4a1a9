package format

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var errTooDeep = fmt.Errorf("BSON nested more than %d levels deep", bsonjson.MaxDepth)

// scrubber removes excluded fields from a change, by replacing its documents with copies that lack them.
type scrubber struct {
	// includes says that the paths are the only ones to keep, and not those to remove.
	includes bool
	// stack holds the nodes of every pathSet that is in use.
	stack     []*pathNode
	copies    []byte
	removed   []string
	truncated []pipeline.Truncation
	// pathParts holds the server's disambiguatedPaths: the parts of each path in a delta that has a dotted or numeric
	// field name.
	pathParts map[string]bson.Raw
}

func (s *scrubber) reset() {
	*s = scrubber{includes: s.includes, stack: s.stack[:0], copies: resetBuffer(s.copies), removed: s.removed[:0], truncated: s.truncated[:0]}
}

func (s *scrubber) scrub(c *change, tree *pathNode) error {
	s.stack, s.removed, s.truncated = append(s.stack[:0], tree), s.removed[:0], s.truncated[:0]
	root := pathSet(s.stack)
	wholeKey := c.key
	for _, doc := range [...]*bson.Raw{&c.key, &c.document, &c.before} {
		if *doc == nil {
			continue
		}
		start := len(s.copies)
		if err := s.container(documentValue(*doc), root, 0); err != nil {
			return err
		}
		*doc = s.copies[start:]
	}
	if c.token != nil && !bytes.Equal(c.key, wholeKey) {
		c.token = s.replaceToken(c)
	}
	if c.event.Delta != nil {
		return s.delta(c, root)
	}
	return nil
}

// replaceToken returns a substitute for a resume token that contains an excluded shard key. The substitute is unique to
// the event, and the same on every delivery. The shard key is not part of the hash, because anyone who knew the rest of
// the token could then guess its value.
func (s *scrubber) replaceToken(c *change) bson.Raw {
	sum := sha256.Sum256(slices.Concat(beforeDocumentKey(c.token), []byte(c.event.Op), c.key))
	start := len(s.copies)
	s.copies = appendToken(s.copies, hex.EncodeToString(sum[:]))
	return s.copies[start:]
}

// A token's hex holds the cluster time, the index in the transaction, uuidTag with the collection's UUID, and last the
// documentKey.
const (
	tokenTimeDigits = 18
	uuidTag         = "5A1004"
	uuidDigits      = 32
)

// beforeDocumentKey returns a token's hex up to the end of the collection's UUID. It returns the whole token if that
// has another form.
func beforeDocumentKey(token bson.Raw) []byte {
	data := field(token, "_data")
	if data.Type != bson.TypeString {
		return token
	}
	text := bsonjson.StringBytes(data)
	_, rest, found := bytes.Cut(text[min(len(text), tokenTimeDigits):], []byte(uuidTag))
	if !found || len(rest) < uuidDigits {
		return token
	}
	return text[:len(text)-len(rest)+uuidDigits]
}

// container copies a document or an array.
func (s *scrubber) container(value bson.RawValue, at pathSet, depth int) error {
	if depth >= bsonjson.MaxDepth {
		return errTooDeep
	}
	var start int32
	start, s.copies = bsoncore.AppendDocumentStart(s.copies)
	mark, index := len(s.stack), int64(0)
	err := bsonjson.Walk(value.Value, func(name []byte, item bson.RawValue) error {
		s.stack = s.stack[:mark]
		if value.Type != bson.TypeArray {
			// A documentKey names a nested shard key by its dotted path.
			return s.element(name, item, s.dotted(at, name, false), depth)
		}
		var digits [20]byte
		below := s.step(at, strconv.AppendInt(digits[:0], index, 10), true)
		index++
		if s.removesValue(below, item) {
			// An excluded element becomes null, so that later elements keep the indexes that deltas refer to.
			s.copies = appendHeader(s.copies, bson.TypeNull, name)
			return nil
		}
		return s.element(name, item, below, depth)
	})
	s.copies = endDocument(s.copies, start)
	return err
}

func isContainer(value bson.RawValue) bool {
	return value.Type == bson.TypeEmbeddedDocument || value.Type == bson.TypeArray
}

// removesPath reports whether nothing at or below a path is kept.
func (s *scrubber) removesPath(at pathSet) bool {
	if s.includes {
		return len(at) == 0
	}
	return at.listed()
}

// removesValue also removes a plain value from a path that only leads to included fields.
func (s *scrubber) removesValue(at pathSet, value bson.RawValue) bool {
	return s.removesPath(at) || (s.includes && !at.listed() && !isContainer(value))
}

func (s *scrubber) element(name []byte, value bson.RawValue, at pathSet, depth int) error {
	switch {
	case s.removesValue(at, value):
	case len(at) > 0 && !at.listed() && isContainer(value):
		s.copies = appendHeader(s.copies, value.Type, name)
		return s.container(value, at, depth+1)
	default:
		s.copies = appendElement(s.copies, name, value)
	}
	return nil
}

func (s *scrubber) delta(c *change, root pathSet) error {
	if paths := c.delta.Disambiguated; paths != nil {
		s.pathParts = map[string]bson.Raw{}
		// If the server gives no parts for a path, every number also counts as an index, which can only exclude more.
		for entry := bsonjson.Open(paths); entry.Next(); {
			s.pathParts[string(entry.Name)] = entry.Value.Value
		}
	}
	var start int32
	start, s.copies = bsoncore.AppendDocumentStart(s.copies)
	err := bsonjson.Walk(c.delta.Updated, func(path []byte, value bson.RawValue) error {
		at := s.locate(root, path)
		if s.removesValue(at, value) && !s.removesPath(at) { // The value has replaced one that may have held included fields.
			s.removed = append(s.removed, string(path))
		}
		return s.element(path, value, at, 0)
	})
	s.copies = endDocument(s.copies, start)
	for _, path := range c.delta.Removed {
		if !s.removesPath(s.locate(root, []byte(path))) {
			s.removed = append(s.removed, path)
		}
	}
	for _, cut := range c.delta.Truncated {
		if !s.removesPath(s.locate(root, []byte(cut.Path))) {
			s.truncated = append(s.truncated, cut)
		}
	}
	c.delta = pipeline.Delta{
		Updated: s.copies[start:], Removed: s.removed, Truncated: s.truncated, Disambiguated: s.disambiguated(c.delta.Disambiguated, root),
	}
	return err
}

// disambiguated returns a copy of a delta's Disambiguated without the excluded paths, or nil if none is left.
func (s *scrubber) disambiguated(paths bson.Raw, root pathSet) bson.Raw {
	if paths == nil {
		return nil
	}
	start, kept := bsoncore.AppendDocumentStart(nil)
	for entry := bsonjson.Open(paths); entry.Next(); {
		if !s.removesPath(s.locate(root, entry.Name)) {
			kept = appendElement(kept, entry.Name, entry.Value)
		}
	}
	return nonEmpty(endDocument(kept, start))
}

// nonEmpty returns nil for a document that has no fields.
func nonEmpty(doc bson.Raw) bson.Raw {
	if len(doc) <= len(emptyDocument) {
		return nil
	}
	return doc
}

// locate follows a delta's path from the root. It invalidates every pathSet except the root.
func (s *scrubber) locate(root pathSet, path []byte) pathSet {
	s.stack = s.stack[:len(root)]
	parts, ok := s.pathParts[string(path)]
	if !ok {
		return s.dotted(root, path, true)
	}
	at := root
	err := bsonjson.Walk(parts, func(_ []byte, part bson.RawValue) error {
		if part.Type == bson.TypeString {
			at = s.dotted(at, bsonjson.StringBytes(part), false)
			return nil
		}
		index, _ := part.AsInt64OK()
		at = s.step(at, strconv.AppendInt(nil, index, 10), true)
		return nil
	})
	if err != nil {
		return s.dotted(root, path, true)
	}
	return at
}
