package avro

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/avro"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// maxValueVersions is how many of a value subject's newest versions are considered. A connector registers one for
	// each combination of fields that it meets, which can be thousands.
	maxValueVersions = 64
	// maxRegistrations bounds the tries for one record while other producers add versions to its subject.
	maxRegistrations = 5
)

// version is one of a subject's schemas. Its schema is nil if that is not Avro.
type version struct {
	number, id int
	schema     *schema
}

// subject chooses the schemas for the keys or for the values of one topic.
//
// A key's bytes include its schema's id, and they choose its partition and what compaction removes. So a key gets the
// oldest version that has room for it, which no later version can change. A value gets the version that equals its
// format's fixed schema, or else the newest one that has room.
type subject struct {
	registry    *Registry
	name, topic string
	isKey       bool
	// versions goes from the oldest to the newest, and candidates has them in the order in which they are tried.
	versions, candidates []version
}

// write encodes a value into w.out. It asks the registry only if no version that it knows has room for the value.
func (s *subject) write(ctx context.Context, w *writer, shape format.Shape, value bson.RawValue) error {
	w.rules = rules{key: s.isKey, envelope: shape != format.ShapeValue}
	if s.writeWithKnown(w, value) {
		return nil
	}
	var fixed *schema
	if w.envelope {
		var err error
		fixed, err = fixedSchema(shape, value, s.topic)
		if err != nil {
			return badValue(err)
		}
	}
	var refused error
	for range maxRegistrations {
		foundNew, err := s.load(ctx, fixed)
		switch {
		case err != nil:
			return err
		case s.writeWithKnown(w, value):
			return nil
		case refused != nil && !foundNew: // No other producer has changed the subject, so the refusal stands.
			return refused
		}
		added, err := s.register(ctx, w, fixed, value)
		if fault, ok := errors.AsType[*recovery.Fault](err); ok && fault.Cause == recovery.SchemaRefused {
			refused = err
			continue
		}
		if err != nil {
			return err
		}
		return s.writeWithAdded(ctx, w, fixed, added, value)
	}
	return &recovery.Fault{Cause: recovery.RegistryUnreachable, Err: fmt.Errorf("other producers keep adding versions to %s", s.name),
		Remedy: "The stream tries again by itself; if this lasts, give it a topic of its own"}
}

func (s *subject) writeWithKnown(w *writer, value bson.RawValue) bool {
	for i, v := range s.candidates {
		if !w.message(v, value) {
			continue
		}
		if !s.isKey && i > 1 { // The next value is likely to need this version too.
			s.candidates[1], s.candidates[i] = v, s.candidates[1]
		}
		return true
	}
	return false
}

// writeWithAdded reads the subject again, because another producer may have just added an older version for the key.
func (s *subject) writeWithAdded(ctx context.Context, w *writer, fixed *schema, added version, value bson.RawValue) error {
	if _, err := s.load(ctx, fixed); err != nil {
		return err
	}
	if !s.writeWithKnown(w, value) { // A replica of the registry may not list the new version yet.
		s.candidates = append(s.candidates, added)
		w.message(added, value)
	}
	return nil
}

// load reads the subject's versions, and reports whether any of them is new. fixed may be nil.
func (s *subject) load(ctx context.Context, fixed *schema) (foundNew bool, err error) {
	numbers, err := s.registry.versionNumbers(ctx, s.name)
	if err != nil {
		return false, err
	}
	if !s.isKey && !s.registry.readOnly {
		numbers = numbers[max(0, len(numbers)-maxValueVersions):]
	}
	versions := make([]version, len(numbers))
	for i, number := range numbers {
		if known := slices.IndexFunc(s.versions, func(v version) bool { return v.number == number }); known >= 0 {
			versions[i] = s.versions[known]
			continue
		}
		versions[i], err = s.registry.version(ctx, s.name, number)
		if err != nil {
			return false, err
		}
		foundNew = true
	}
	s.versions, s.candidates = versions, slices.Clone(versions)
	if s.isKey {
		return foundNew, nil
	}
	slices.Reverse(s.candidates)
	if i := slices.IndexFunc(s.candidates, func(v version) bool { return sameType(v.schema, fixed) }); i > 0 {
		s.candidates[0], s.candidates[i] = s.candidates[i], s.candidates[0]
	}
	return foundNew, nil
}

// sameType ignores spelling and properties.
func sameType(a, b *schema) bool {
	return a != nil && b != nil && bytes.Equal(a.parsed.Canonical(), b.parsed.Canonical())
}

// register adds a version with room for the value: the fixed schema, or if that is nil, the latest version grown.
func (s *subject) register(ctx context.Context, w *writer, fixed *schema, value bson.RawValue) (added version, err error) {
	var latest version
	if len(s.versions) > 0 {
		latest = s.versions[len(s.versions)-1]
	}
	var fields []string
	added.schema = fixed
	if fixed == nil {
		added.schema, fields, err = grow(latest.schema, value, s.topic, w.rules)
		if err != nil {
			return added, badValue(err)
		}
	}
	if !w.message(added, value) {
		if len(w.out) > bsonjson.MaxTextSize {
			return added, badValue(bsonjson.ErrTooLong)
		}
		return added, badValue(fmt.Errorf("no Avro schema has room for its field %.200q", w.misfitPath()))
	}
	var refusal string
	added.id, refusal, err = s.registry.register(ctx, s.name, added.schema.parsed.String())
	if refusal == "" {
		return added, err
	}
	if fixed != nil && latest.schema != nil {
		fields = conflicts(w, latest, fixed, value)
	}
	return added, &recovery.Fault{Cause: recovery.SchemaRefused, Err: fmt.Errorf("the subject %s needs a new version%s, and %s", s.name, forFields(fields), refusal)}
}

// conflicts returns the first field of the value that the latest version has no room for, and the first field of the
// fixed schema that cannot read what the latest version has written.
func conflicts(w *writer, latest version, fixed *schema, value bson.RawValue) (fields []string) {
	w.message(latest, value)
	fields = append(fields, w.misfitPath())
	if conflict, ok := errors.AsType[*avro.CompatibilityError](avro.CheckCompatibility(latest.schema.parsed, fixed.parsed)); ok {
		fields = append(fields, conflict.Path)
	}
	return slices.DeleteFunc(slices.Compact(fields), func(path string) bool { return path == "" || path == "(root)" })
}

func forFields(paths []string) string {
	var quoted []string
	for _, path := range paths {
		quoted = append(quoted, fmt.Sprintf("%.200q", path))
	}
	switch len(paths) {
	case 0:
		return ""
	case 1:
		return " for the field " + quoted[0]
	}
	return " for the fields " + namelist.Join(quoted)
}

func badValue(err error) *recovery.Fault {
	return &recovery.Fault{
		Cause: recovery.BadEvent, Err: fmt.Errorf("its record cannot be written as Avro: %w", err),
		Remedy: "Exclude that field with exclude_fields and run again, set on_bad_event: park, or skip the event with `tidemark checkpoint skip`",
	}
}
