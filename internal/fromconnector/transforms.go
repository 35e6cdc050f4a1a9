package fromconnector

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
)

// transform is one of the connector's chain. It applies to the draft's chosen parts.
type transform struct {
	*conversion
	// prefix begins the keys of its options.
	prefix string
}

func (t transform) option(names ...string) setting {
	keys := make([]string, len(names))
	for i, name := range names {
		keys[i] = t.prefix + name
	}
	return t.get(keys...)
}

// transforms applies the chain in its order.
func (c *conversion) transforms() {
	chain := c.get("transforms")
	for _, alias := range chain.list() {
		t := transform{c, "transforms." + alias + "."}
		c.try(t.apply, append(c.thoseSet(c.keysUnder(t.prefix)...), "transforms."+alias)...)
	}
	// Connect ignores the options of a transform that is not in the chain, and a predicate that no transform uses.
	for _, key := range c.keysUnder("transforms.") {
		inChain := slices.ContainsFunc(chain.list(), func(alias string) bool { return strings.HasPrefix(key, "transforms."+alias+".") })
		c.read[key] = c.read[key] || !inChain
	}
	c.markRead(c.keysUnder("predicates"))
}

var javaClass = regexp.MustCompile(`^[A-Za-z][\w$]{0,60}$`)

func (t transform) apply() error {
	class := t.option("type").value
	name := className(class)
	isKafkas := class == name || class == "org.apache.kafka.connect.transforms."+name
	t.option("plugin.version")

	predicate, err := t.choose()
	switch {
	case err != nil:
		return err
	case !slices.ContainsFunc(t.draft.parts, func(p part) bool { return p.chosen }):
		t.markRead(t.keysUnder(t.prefix)) // It applies to no record, or only to heartbeats.
		return nil
	case isKafkas && name == "Filter":
		return t.filter(predicate)
	case predicate == onlyTombstones, predicate == noTombstones && t.draft.hasTombstones() && !strings.HasSuffix(name, "$Value"):
		return errors.New("treats tombstones differently from other records, and a route does not")
	}

	var apply func() error
	if isKafkas {
		apply = map[string]func() error{
			"RegexRouter": t.regexRouter, "InsertHeader": t.insertHeader, "ValueToKey": t.valueToKey,
			"ExtractField$Key": t.extractKey, "ReplaceField$Key": t.renameKey, "ReplaceField$Value": t.selectFields,
		}[name]
	}
	if apply == nil && t.draft.sink().Format == format.Debezium && (class == name || strings.HasPrefix(class, "io.debezium.")) {
		apply = map[string]func() error{
			"ByLogicalTableRouter": t.topicRouter, "ToLogicalTopicRouter": t.topicRouter,
			"MongoEventRouter": t.outboxRouter, "ExtractNewDocumentState": t.unwrap,
		}[name]
	}
	switch {
	case apply != nil:
		return apply()
	case javaClass.MatchString(name):
		return fmt.Errorf("tidemark has no counterpart of the transform %s", name)
	}
	return errors.New("names no transform that init knows")
}

// recordKinds says which records of the chosen parts a predicate holds for.
type recordKinds int

const (
	allRecords recordKinds = iota
	onlyTombstones
	noTombstones
)

// choose marks the parts for which the transform's predicate holds.
func (t transform) choose() (recordKinds, error) {
	alias, negate := t.option("predicate"), t.isTrue(t.prefix+"negate")
	prefix := "predicates." + alias.value + "."
	name := className(t.get(prefix + "type").value)
	matchesTopics := alias.value != "" && name == "TopicNameMatches"
	for i := range t.draft.parts {
		t.draft.parts[i].chosen = !matchesTopics || negate
	}
	switch {
	case alias.value == "":
		return allRecords, nil
	case name == "RecordIsTombstone" && negate:
		return noTombstones, nil
	case name == "RecordIsTombstone":
		return onlyTombstones, nil
	case !matchesTopics:
		return 0, errors.New("has a predicate other than TopicNameMatches and RecordIsTombstone")
	}
	e, err := t.expression(prefix + "pattern")
	if err != nil {
		return 0, err
	}
	return allRecords, t.draft.divide(e, func(p part) string { return p.topic }, func(p *part, _ match) error {
		p.chosen = !negate
		return nil
	})
}

// expression compiles a setting that is required.
func (c *conversion) expression(key string) (*expression, error) {
	text := c.get(key).value
	if text == "" {
		return nil, errors.New("lacks its regular expression")
	}
	return compile(text, false)
}

// hasTombstones reports whether any record has a null value, at this point of the chain.
func (d *draft) hasTombstones() bool {
	s := d.sink()
	inOutbox := slices.ContainsFunc(d.parts, func(p part) bool { return p.route.Outbox != nil && p.route.Outbox.TombstoneOnEmptyPayload })
	switch {
	case inOutbox, !slices.ContainsFunc(d.parts, func(p part) bool { return p.route.Outbox == nil }):
		return inOutbox
	case s.Tombstones != nil:
		return *s.Tombstones
	}
	return s.Unwrap.Deletes == format.DeletesTombstone || s.Format == format.Debezium && s.Unwrap.Deletes == ""
}

func (t transform) filter(kinds recordKinds) error {
	s := t.draft.sink()
	switch {
	case kinds == allRecords:
		return t.draft.dropChosen()
	case kinds == noTombstones:
		return errors.New("keeps only tombstones, and a route cannot")
	case s.Unwrap.Deletes == format.DeletesTombstone:
		s.Unwrap.Deletes = format.DeletesDrop
	case s.Format == format.Debezium:
		s.Tombstones = new(false)
	}
	if t.draft.hasTombstones() {
		return errors.New("drops an outbox's tombstones, and a route cannot")
	}
	return nil
}

// eachChosen calls change for each chosen part.
func (t transform) eachChosen(change func(*part) error) error {
	for i := range t.draft.parts {
		if p := &t.draft.parts[i]; p.chosen {
			if err := change(p); err != nil {
				return err
			}
		}
	}
	return nil
}

var errOnlySome = errors.New("applies to only some of the collections, and its counterpart is for a whole sink; give those a sink of their own")

// checkAllChosen is for a transform whose counterpart applies to every collection of a sink that is not an outbox.
func (t transform) checkAllChosen() error {
	if slices.ContainsFunc(t.draft.parts, func(p part) bool { return !p.chosen && p.route.Outbox == nil }) {
		return errOnlySome
	}
	return nil
}

// plainHeader matches a value that Connect writes as it is, and in which a route sees no placeholder. Connect parses the
// value first, so that 1.50 becomes 1.5.
var plainHeader = regexp.MustCompile(`^([\pL_][^{}"]*|0|[1-9]\d{0,17})$`)

func (t transform) insertHeader() error {
	name, value := t.option("header").value, t.option("value.literal").value
	if name == "" || !plainHeader.MatchString(value) || value == "null" {
		return errors.New("has no header, or a value that Connect would not write as it is; add headers to a route yourself")
	}
	return t.eachChosen(func(p *part) error {
		if _, twice := p.route.Headers[name]; twice {
			return errors.New("adds a header for a second time, and a route has one value for each")
		}
		p.route.Headers = with(p.route.Headers, name, value)
		return nil
	})
}
