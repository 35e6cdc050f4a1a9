package fromconnector

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func (c *conversion) debezium() error {
	prefix := c.getOrVariable(prefixVariable, "topic.prefix", "mongodb.name")
	if prefix.value == "" {
		return errors.New("has no topic.prefix; expected the one with which Debezium runs")
	}
	if prefix.key == "mongodb.name" {
		c.note("mongodb.name is a setting of Debezium 1. tidemark writes the records of Debezium " + format.DebeziumVersion +
			", which have some other fields and headers.")
	}
	c.draft.sink().Format, c.draft.sink().TopicPrefix = format.Debezium, prefix.value
	c.draft.publish(nil, []string{""})
	if _, err := c.draft.text(); err != nil {
		return errors.New("has a topic.prefix that cannot begin a topic's name; expected the characters A-Z a-z 0-9 . _ -")
	}

	c.converters()
	c.debeziumCollections()
	c.tryEach(c.get("field.exclude.list", "field.blacklist"), c.draft.excludeField)
	c.topicNaming()
	if c.isFalse("tombstones.on.delete") {
		c.draft.sink().Tombstones = new(false)
	}
	if c.isFalse("extended.headers.enabled") {
		c.try(func() error {
			c.draft.sink().ContextHeaders = new(false)
			return nil
		}, "extended.headers.enabled")
	}
	capture := c.captureMode()
	c.snapshotMode()
	c.cursorPipeline(capture.updates)
	c.skippedOperations()
	c.snapshotCollections()
	c.transforms()
	c.checkCapture(capture)
	c.checkSchemaNames()
	c.heartbeats()
	c.debeziumWithoutCounterpart()
	return nil
}

func (c *conversion) debeziumWithoutCounterpart() {
	const pluginOnly = "names Java code, which tidemark cannot run"
	c.leaveUnless("provide.transaction.metadata", "tidemark writes no transaction topic, and leaves the field transaction null", "false")
	c.leaveUnless("field.renames", "tidemark does not rename fields")
	c.leaveUnless("signal.data.collection", "tidemark reads no signals and does not publish this collection; `tidemark rebuild` replaces an incremental snapshot")
	c.leaveUnless("skip.messages.without.change", "tidemark publishes every update", "false")
	c.leaveUnless("cursor.oversize.handling.mode", "tidemark skips no change for its size", "fail", "split")
	c.leaveUnless("sourceinfo.struct.maker", pluginOnly, "io.debezium.connector.mongodb.MongoDbSourceInfoStructMaker")
	c.leaveUnless("mongodb.authentication.class", pluginOnly, "io.debezium.connector.mongodb.connection.DefaultMongoDbAuthProvider")
	c.leaveUnless("post.processors", pluginOnly)
	c.leaveUnless("converters", pluginOnly)
	// The documents of an envelope are text, so only the settings of the same names under unwrap have an effect.
	c.raw("field.name.adjustment.mode", "sanitize.field.names")

	overrides := c.keysUnder("snapshot.collection.filter.overrides.")
	c.raw("snapshot.collection.filter.overrides")
	if c.draft.source().Start == "copy" {
		c.leave("tidemark has no filter for the copy alone; a route's where also applies to changes", overrides...)
	}
	c.markRead(overrides)
}

func (c *conversion) markRead(keys []string) {
	for _, key := range keys {
		c.read[key] = true
	}
}

func (c *conversion) heartbeats() {
	if interval := c.raw("heartbeat.interval.ms").value; interval != "" && interval != "0" {
		c.note("tidemark needs no heartbeats, and writes nothing to the heartbeat topic.")
	}
}

func (c *conversion) topicNaming() {
	c.leaveUnless("topic.naming.strategy", "only the default strategy can be carried over; give routes a topic",
		"io.debezium.schema.DefaultTopicNamingStrategy")
	delimiter := c.get("topic.delimiter")
	if delimiter.value == "" || delimiter.value == "." {
		return
	}
	c.try(func() error {
		for i, p := range c.draft.parts {
			ns := c.draft.namespaceOf(p)
			topic := strings.Join([]string{c.draft.sink().TopicPrefix, ns.Database, ns.Collection}, delimiter.value)
			if !firstPlaceholder.MatchString(topic) {
				topic = format.TopicOf("", pipeline.Namespace{Database: topic}) // It replaces illegal characters, as Debezium does.
			}
			c.draft.parts[i].topic = topic
		}
		return nil
	}, delimiter.key)
	if c.draft.writesSchemas() {
		c.leave("is carried over for topics, but the schemas' names keep their dots", delimiter.key)
	}
}

// checkSchemaNames leaves the adjustment of names, unless it changes no name that a record shows. Avro's are always adjusted.
func (c *conversion) checkSchemaNames() {
	const key = "schema.name.adjustment.mode"
	mode := c.choice(key, "none", "avro", "avro_unicode")
	mayChange := func(p part) bool { return !avroName.MatchString(c.draft.defaultTopic(p)) }
	if mode == "avro" && c.draft.usesConverter(jsonWithSchemas) && slices.ContainsFunc(c.draft.parts, mayChange) ||
		mode == "avro_unicode" && c.draft.writesSchemas() {
		c.leave("tidemark does not adjust the names of schemas in this way", key)
	}
}

// capture is what a connector asks of the change stream.
type capture struct {
	// updates says that an update has its document, and exact that this is its post-image rather than a lookup.
	updates, exact bool
	preImages      bool
	// keys are the settings that say so.
	keys []string
}

func (c *conversion) captureMode() capture {
	mode := c.choice("capture.mode",
		"change_streams_update_full", "change_streams", "change_streams_with_pre_image", "change_streams_update_full_with_pre_image")
	found := capture{updates: strings.Contains(mode, "update_full"), preImages: strings.HasSuffix(mode, "pre_image")}
	found.exact = c.choice("capture.mode.full.update.type", "lookup", "post_image") == "post_image" && found.updates
	found.keys = []string{"capture.mode"}
	if found.exact {
		found.keys = []string{"capture.mode.full.update.type"}
	}
	c.setDocuments(found)
	return found
}

func (c *conversion) setDocuments(asked capture) {
	switch {
	case asked.preImages, asked.exact:
		c.draft.source().Documents = "images"
		c.note("documents: images needs changeStreamPreAndPostImages on every published collection.")
	case asked.updates:
		c.draft.source().Documents = "lookup"
	default:
		c.draft.source().Documents = "none"
	}
}

// checkCapture leaves a combination of images that tidemark does not have, if the records would show it.
func (c *conversion) checkCapture(asked capture) {
	d := &c.draft
	showsUpdates := slices.ContainsFunc(d.parts, func(p part) bool { return p.route.Outbox == nil && p.route.publishes(pipeline.OpUpdate) })
	showsBefore := d.sink().Unwrap.Deletes == "" || d.sink().Unwrap.Deletes == format.DeletesRewrite
	switch {
	case !slices.ContainsFunc(d.parts, func(p part) bool { return p.route.Outbox == nil }):
	case d.sink().Unwrap.Deletes != "" && !asked.updates && showsUpdates:
		c.leave("an unwrapped update has the whole document in tidemark, and not only the changed fields", asked.keys...)
	case asked.preImages && !asked.updates && showsUpdates:
		c.leave("with documents: images, an update also has the document after the change", asked.keys...)
	case asked.exact && !asked.preImages && showsBefore:
		c.leave("with documents: images, records also have the document before the change", asked.keys...)
	}
}

func (c *conversion) snapshotMode() {
	const key = "snapshot.mode"
	source := c.draft.source()
	source.Start = "copy"
	switch c.choice(key, "initial", "no_data", "never", "when_needed", "always", "initial_only") {
	case "no_data", "never":
		source.Start = "now"
	case "when_needed":
		c.draft.Recovery.OnHistoryLost = "rebuild"
	case "always":
		c.leave("tidemark copies once, and not at every start; `tidemark rebuild` copies again", key)
	case "initial_only":
		c.leave("tidemark goes on with the changes after its copy; `tidemark run --once` ends when it has caught up", key)
	}

	start := c.get("capture.start.op.time")
	if start.value == "" || start.value == "-1" {
		return
	}
	timestamp, err := strconv.ParseUint(start.value, 10, 64)
	if err != nil || source.Start == "copy" || timestamp&math.MaxUint32 > 1 {
		c.leave("a stream can start with a copy, now, or at a whole second; set start yourself", start.key)
		return
	}
	source.Start = time.Unix(int64(timestamp>>32), 0).UTC().Format(time.RFC3339)
}

func (c *conversion) snapshotCollections() {
	list := c.get("snapshot.include.collection.list")
	if list.value == "" || c.draft.source().Start != "copy" {
		return
	}
	c.try(func() error {
		e, err := compile(strings.Join(list.expressions(), "|"), true)
		if err != nil {
			return err
		}
		return c.draft.copyOnly(e)
	}, list.key)
}

var operationsByCode = map[string][]pipeline.Op{
	"c": {pipeline.OpInsert}, "u": {pipeline.OpUpdate, pipeline.OpReplace}, "d": {pipeline.OpDelete}, "t": nil, "none": nil,
}

func (c *conversion) skippedOperations() {
	codes := c.get("skipped.operations")
	var skipped []pipeline.Op
	for _, code := range codes.list() {
		operations, known := operationsByCode[strings.ToLower(code)]
		if !known {
			c.leave("has an operation other than c, u, d, t and none", codes.key)
		}
		skipped = append(skipped, operations...)
	}
	if len(skipped) == 0 {
		return
	}
	c.try(func() error {
		for i := range c.draft.parts {
			c.draft.parts[i].route.skip(skipped...)
		}
		return nil
	}, codes.key)
}

// skip removes operations from those that the route publishes.
func (r *route) skip(skipped ...pipeline.Op) {
	r.Operations = slices.DeleteFunc(slices.Clone(format.Operations), func(op pipeline.Op) bool {
		return !r.publishes(op) || slices.Contains(skipped, op)
	})
}

func (c *conversion) cursorPipeline(updatesHaveDocuments bool) {
	c.leaveUnless("cursor.pipeline.order", "tidemark applies the lists of collections in any case", "internal_first", "user_first")
	text := c.get("cursor.pipeline")
	if text.value == "" {
		return
	}
	c.try(func() error {
		stages, err := parsePipeline(text.value)
		if err != nil {
			return err
		}
		if !stages.onlyMatches() {
			return errors.New("has a stage other than $match")
		}
		d := &c.draft
		if databases, collections := stages.match.mentioned(); len(databases)+len(collections) > 0 && len(d.patterns) > 0 {
			return errUndecided
		}
		for i, p := range d.parts {
			rule, err := stages.match.ruleFor(d.namespaceOf(p), updatesHaveDocuments)
			switch {
			case err != nil:
				return err
			case d.source().Start == "copy" && len(rule.where) > 0:
				return errors.New("filters only the changes, and a route's where would also filter the copy")
			}
			rule.operations = append([]pipeline.Op{pipeline.OpCopy}, rule.operations...)
			if _, err := d.applyRule(&d.parts[i], rule); err != nil {
				return err
			}
		}
		return nil
	}, text.key)
}
