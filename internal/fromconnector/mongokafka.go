package fromconnector

import (
	"errors"
	"strconv"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func (c *conversion) mongoKafka() error {
	d := &c.draft
	d.sink().Format = format.MongoKafka
	prefix := c.getOrVariable(prefixVariable, "topic.prefix")
	d.sink().TopicPrefix = prefix.value
	watched := pipeline.Namespace{Database: c.getOrVariable(databaseVariable, "database").value}
	if collection := c.getOrVariable(collectionVariable, "collection"); watched.Database != "" {
		watched.Collection = collection.value // The connector ignores a collection without its database.
	}
	d.source().Database = watched.Database
	if watched.Collection == "" {
		d.publish(nil, []string{""})
	} else {
		d.publish([]string{watched.Collection}, nil)
	}
	if _, err := d.text(); err != nil {
		return errors.New("has a database, collection or topic.prefix that is not valid: " + err.Error())
	}

	c.converters()
	c.outputFormat()
	capture := c.fullDocuments()
	c.startupMode()
	c.pipeline(watched, capture.updates)
	c.topicMapping()
	c.copiedNamespaces()
	c.transforms()
	c.checkCapture(capture)
	c.heartbeats()

	c.leaveUnless("change.stream.show.expanded.events", "tidemark publishes no events about indexes and the like", "false")
	c.leaveUnless("collation", "tidemark's filters compare under the simple collation", "{}")
	c.leaveUnless("change.stream.document.key.as.key", "tidemark keys records by their documentKey, and not by the resume token", "true")
	return nil
}

func (c *conversion) outputFormat() {
	c.raw("output.schema.key", "output.schema.value", "remove.field.on.schema.mismatch") // These matter only where the format is schema.
	if c.choice("output.format.key", "json", "schema") == "schema" {
		c.leave("tidemark writes the key as JSON text, and takes no schema for it", c.thoseSet("output.format.key", "output.schema.key")...)
	}
	infers := c.isTrue("output.schema.infer.value")
	if c.choice("output.format.value", "json", "schema") == "schema" {
		c.try(func() error {
			if !infers {
				return errors.New("tidemark can infer a value's schema, but takes no given one")
			}
			c.draft.sink().InferSchema = true
			return nil
		}, c.thoseSet("output.format.value", "output.schema.value")...)
	}
	if c.draft.sink().InferSchema && c.draft.sink().ValueConverter == avro {
		c.leave("is carried over, but in Avro some fields get other types than the connector gives them", "output.schema.infer.value")
	}

	formatter := c.get("output.json.formatter")
	c.try(func() error {
		switch className(formatter.value) {
		case "", "DefaultJson":
		case "SimplifiedJson":
			c.draft.sink().JSON = "simplified"
		case "ExtendedJson":
			c.draft.sink().JSON = "canonical"
		default:
			return errors.New("names a formatter other than DefaultJson, SimplifiedJson and ExtendedJson")
		}
		return nil
	}, formatter.key)
}

func (c *conversion) fullDocuments() capture {
	const afterKey, beforeKey = "change.stream.full.document", "change.stream.full.document.before.change"
	after := c.choice(afterKey, "default", "updatelookup", "whenavailable", "required")
	found := capture{updates: after != "default", exact: after == "whenavailable" || after == "required", keys: []string{afterKey}}
	before := c.choice(beforeKey, "off", "default", "whenavailable", "required")
	found.preImages = before == "whenavailable" || before == "required"
	if found.preImages {
		found.keys = []string{beforeKey}
	}

	tombstones := c.isTrue("publish.full.document.only.tombstone.on.delete")
	if c.isTrue("publish.full.document.only") {
		found = capture{updates: true} // The connector then looks documents up, whatever the other settings say.
		c.draft.sink().Unwrap.Deletes = format.DeletesDrop
		if tombstones {
			c.draft.sink().Unwrap.Deletes = format.DeletesTombstone
		}
	}
	c.setDocuments(found)
	return found
}

func (c *conversion) startupMode() {
	mode := c.choice("startup.mode", "latest", "copy_existing", "timestamp")
	if c.isTrue("copy.existing") && c.settings["startup.mode"] == "" {
		mode = "copy_existing"
	}
	at := c.get("startup.mode.timestamp.start.at.operation.time")
	c.draft.source().Start = "now"
	switch {
	case mode == "copy_existing":
		c.draft.source().Start = "copy"
	case mode == "timestamp" && at.value != "":
		c.try(func() error {
			start, err := time.Parse(time.RFC3339, at.value)
			if seconds, notNumber := strconv.ParseInt(at.value, 10, 64); notNumber == nil {
				start, err = time.Unix(seconds, 0), nil
			}
			if err != nil {
				return errors.New("is neither a number of seconds nor an RFC 3339 time; set start yourself")
			}
			c.draft.source().Start = start.UTC().Format(time.RFC3339)
			return nil
		}, at.key)
	}
}

func (c *conversion) copiedNamespaces() {
	filterKeys := []string{"startup.mode.copy.existing.pipeline", "copy.existing.pipeline"}
	regexKeys := []string{"startup.mode.copy.existing.namespace.regex", "copy.existing.namespace.regex"}
	if c.draft.source().Start != "copy" {
		c.markRead(append(filterKeys, regexKeys...))
		return
	}
	for _, key := range filterKeys {
		c.leaveUnless(key, "tidemark has no filter for the copy alone; a route's where also applies to changes", "[]")
	}
	if regex := c.get(regexKeys...); regex.value != "" {
		c.try(func() error {
			e, err := compileSearch(regex.value, false)
			if err != nil {
				return err
			}
			return c.draft.copyOnly(e)
		}, regex.key)
	}
}
