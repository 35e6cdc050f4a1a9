package fromconnector

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file has Kafka's transforms that change a key or a value.

// checkKeysAreStructs is for a transform of the key, whose counterpart is the sink's key_name.
func (t transform) checkKeysAreStructs() error {
	isChosenOutbox := func(p part) bool { return p.chosen && p.route.Outbox != nil }
	if s := t.draft.sink(); s.Format != format.Debezium || s.KeyName == "false" || slices.ContainsFunc(t.draft.parts, isChosenOutbox) {
		return errors.New("is carried over only for Debezium's own key")
	}
	return t.checkAllChosen()
}

// keyName returns the name of the key's member, at this point of the chain.
func (d *draft) keyName() string { return cmp.Or(string(d.sink().KeyName), "id") }

// dropCollectionsFromKeys is for a transform that makes a new key, without the field of the topic router.
func (t transform) dropCollectionsFromKeys() {
	for i, p := range t.draft.parts {
		if p.route.hasCollectionInKey() {
			t.draft.parts[i].route.CollectionInKey = "false"
			t.leaveSchemaNames()
		}
	}
}

func (t transform) extractKey() error {
	t.option("field.syntax.version", "replace.null.with.default")
	if err := t.checkKeysAreStructs(); err != nil {
		return err
	}
	if t.option("field").value != t.draft.keyName() {
		return errors.New("extracts a field other than the key's " + t.draft.keyName())
	}
	t.dropCollectionsFromKeys()
	t.draft.sink().KeyName = "false"
	return nil
}

func (t transform) renameKey() error {
	t.option("replace.null.with.default")
	if err := t.checkKeysAreStructs(); err != nil {
		return err
	}
	from, to, _ := strings.Cut(t.option("renames").value, ":")
	if from != t.draft.keyName() || !avroName.MatchString(to) || to == "false" {
		return errors.New("does something other than rename the key's " + t.draft.keyName())
	}
	t.draft.sink().KeyName = scalar(to)
	return nil
}

// checkDocumentFields returns an error unless the names can only be fields of the document itself, in an unwrapped value.
func (t transform) checkDocumentFields(names []string) error {
	u := t.draft.sink().Unwrap
	mayBeAdded := func(name string) bool {
		return name == "__deleted" || len(u.AddFields) > 0 && strings.HasPrefix(name, *cmp.Or(u.AddFieldsPrefix, new("__")))
	}
	switch {
	case u.Deletes == "", t.draft.sink().Format == format.MongoKafka && !t.draft.sink().InferSchema:
		return errors.New("is carried over only where the value is the document, as a struct")
	case u.Flatten, slices.ContainsFunc(names, mayBeAdded), strings.Contains(strings.Join(names, ""), "."):
		return errors.New("names a field that may not be one of the document's own")
	case slices.ContainsFunc(t.draft.parts, func(p part) bool { return p.chosen && p.route.Outbox != nil }):
		return errors.New("is not carried over for an outbox")
	}
	return nil
}

func (t transform) valueToKey() error {
	t.option("replace.null.with.default")
	fields := t.option("fields").list()
	d, s := &t.draft, t.draft.sink()
	if err := cmp.Or(t.checkDocumentFields(fields), t.checkAllChosen()); err != nil {
		return err
	}
	if len(fields) != 1 || s.Format != format.Debezium || fields[0] == "false" {
		return errors.New("is carried over only for one field of Debezium's unwrapped document; a route's key may do")
	}
	t.dropCollectionsFromKeys()
	s.KeyName = scalar(fields[0])
	return t.eachChosen(func(p *part) error {
		publishesDeletes := s.Unwrap.Deletes != format.DeletesDrop && p.route.publishes(pipeline.OpDelete)
		if publishesDeletes && (fields[0] != "_id" || !s.Unwrap.RewriteWithID || d.hasTombstones()) {
			t.leave("is carried over, but tidemark keys a delete by the field's old value, and the transform has none",
				strings.TrimSuffix(t.prefix, "."))
		}
		if fields[0] == "_id" {
			return nil
		}
		p.route.Key, p.route.ImpliedDeletes = fields[0], new(false)
		if publishesDeletes {
			t.setDocuments(capture{preImages: true})
		} else {
			p.route.skip(pipeline.OpDelete)
		}
		return nil
	})
}

func (t transform) selectFields() error {
	t.option("replace.null.with.default")
	excluded, included := t.option("exclude", "blacklist").list(), t.option("include", "whitelist").list()
	t.leaveUnless(t.prefix+"renames", "tidemark does not rename fields")
	if err := t.checkDocumentFields(slices.Concat(excluded, included)); err != nil {
		return err
	}
	u := t.draft.sink().Unwrap
	if len(included) > 0 && (!slices.Contains(included, "_id") || len(u.AddFields) > 0 || u.Deletes == format.DeletesRewrite) {
		t.leave("is carried over, but the _id and the fields that unwrap adds always stay", t.option("include", "whitelist").key)
	}
	return t.eachChosen(func(p *part) error {
		if len(included) > 0 && len(p.route.IncludeFields) > 0 {
			return errors.New("includes fields for a second time")
		}
		p.route.ExcludeFields = appended(p.route.ExcludeFields, excluded...)
		p.route.IncludeFields = appended(p.route.IncludeFields, included...)
		return nil
	})
}
