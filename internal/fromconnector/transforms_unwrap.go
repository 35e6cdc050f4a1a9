package fromconnector

import (
	"errors"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
)

// unwrap is absent from the file if Deletes is empty.
type unwrap struct {
	Deletes          string   `yaml:"deletes"`
	RewriteWithID    bool     `yaml:"rewrite_with_id,omitempty"`
	AddFields        []string `yaml:"add_fields,omitempty,flow"`
	AddFieldsPrefix  *string  `yaml:"add_fields_prefix,omitempty"`
	AddHeaders       []string `yaml:"add_headers,omitempty,flow"`
	AddHeadersPrefix *string  `yaml:"add_headers_prefix,omitempty"`
	Flatten          bool     `yaml:"flatten,omitempty"`
	FlattenDelimiter string   `yaml:"flatten_delimiter,omitempty"`
	Arrays           string   `yaml:"arrays,omitempty"`
}

func (t transform) unwrap() error {
	d, s := &t.draft, t.draft.sink()
	if !slices.ContainsFunc(d.parts, func(p part) bool { return p.route.Outbox == nil }) {
		t.markRead(t.keysUnder(t.prefix)) // It passes an outbox's events on as they are.
		return nil
	}
	if err := t.checkAllChosen(); err != nil {
		return err
	}
	if s.Unwrap.Deletes != "" || s.KeyName != "" {
		return errors.New("comes after a transform that has changed the envelope or its key")
	}
	t.dropCollectionsFromKeys()

	deletes, passesTombstones := t.deleteHandling()
	hadTombstones := d.hasTombstones()
	s.Unwrap.Deletes, s.Tombstones = deletes, nil
	switch {
	case !passesTombstones || !hadTombstones:
	case deletes == format.DeletesRewrite:
		s.Tombstones = new(true)
	case deletes == format.DeletesDrop:
		s.Unwrap.Deletes = format.DeletesTombstone
		if headers := t.option("add.headers"); headers.value != "" && headers.value != "op" {
			t.leave("is carried over, but a tombstone gets all of these headers, and not only op", headers.key)
		}
	default:
		t.leave("a delete gives one tombstone in tidemark, and not two", t.prefix+"drop.tombstones")
	}
	if d.source().Documents == "none" {
		d.source().Documents = "lookup"
	}

	u := &s.Unwrap
	u.RewriteWithID = t.isTrue(t.prefix+"delete.tombstone.handling.mode.rewrite-with-id") && deletes == format.DeletesRewrite
	u.Flatten = t.isTrue(t.prefix + "flatten.struct")
	if u.Flatten {
		u.FlattenDelimiter = t.option("flatten.struct.delimiter").value
	}
	t.option("flatten.struct.delimiter", "replace.null.with.default")
	if t.choice(t.prefix+"array.encoding", "array", "document") == "document" {
		u.Arrays = "document"
	}
	t.addMembers("add.fields", &u.AddFields, &u.AddFieldsPrefix)
	t.addMembers("add.headers", &u.AddHeaders, &u.AddHeadersPrefix)
	t.checkFieldNames()
	t.leaveUnless(t.prefix+"operation.header", "is an option of Debezium 1; unwrap's add_headers: [op] adds the header __op", "false")
	return nil
}

// deleteHandling returns what becomes of a delete, and whether the connector's tombstone is passed on.
func (t transform) deleteHandling() (deletes string, passesTombstones bool) {
	const currentOption = "delete.tombstone.handling.mode"
	oldKeys := t.thoseSet(t.prefix+"delete.handling.mode", t.prefix+"drop.tombstones")
	if t.settings[t.prefix+currentOption] == "" && len(oldKeys) > 0 {
		t.note("Unwrap's delete.handling.mode and drop.tombstones are taken to be in effect. Releases of Debezium that lack them ignore them.")
		deletes = t.choice(t.prefix+"delete.handling.mode", format.DeletesDrop, format.DeletesRewrite, "none")
		if deletes == "none" {
			deletes = format.DeletesTombstone
		}
		return deletes, t.isFalse(t.prefix + "drop.tombstones")
	}
	t.markRead(oldKeys)
	if t.settings[t.prefix+currentOption] == "" {
		t.note("Unwrap turns a delete into a tombstone, as Debezium " + format.DebeziumVersion + " does by default. Older releases drop it.")
	}
	mode := t.choice(t.prefix+currentOption,
		format.DeletesTombstone, format.DeletesDrop, format.DeletesRewrite, "rewrite-with-tombstone", "delete-to-tombstone")
	return strings.TrimSuffix(strings.TrimPrefix(mode, "delete-to-"), "-with-tombstone"), mode == "rewrite-with-tombstone"
}

// addMembers reads a list of the envelope's members, and their prefix.
func (t transform) addMembers(option string, members *[]string, prefix **string) {
	const defaultPrefix = "__"
	given := t.textOr(t.prefix+option+".prefix", defaultPrefix)
	t.tryEach(t.option(option), func(member string) error {
		*members = appended(*members, member)
		if given != defaultPrefix {
			*prefix = &given
		}
		return nil
	})
}

// checkFieldNames leaves an adjustment of names, unless it is the one that tidemark makes for Avro.
func (t transform) checkFieldNames() {
	const reason = "tidemark adjusts the names of fields only for Avro, and as the mode avro does"
	mode, sanitizes := []string{"none"}, []string{"false"}
	if t.draft.sink().ValueConverter == avro {
		mode, sanitizes = append(mode, "avro"), append(sanitizes, "true")
	}
	t.leaveUnless(t.prefix+"field.name.adjustment.mode", reason, mode...)
	t.leaveUnless(t.prefix+"sanitize.field.names", reason, sanitizes...)
}
