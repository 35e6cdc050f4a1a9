// Package fromconnector writes the configuration that `tidemark init --from-connector` prints: the one that gives the
// same records as a Debezium or mongo-kafka source connector. docs/connector-settings.md lists what it carries over.
//
// A conversion reads the settings that it knows into a draft of the file. Each setting ends in one of three ways: it is
// carried over, it is known to have no effect on records, or it is left, with a reason. Whatever nothing has read is left.
// Reasons name settings and never show a value, which may be a secret.
package fromconnector

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Options hold what a connector's settings do not say.
type Options struct {
	// MongoDB is a URL to write into the file, and Brokers are Kafka's addresses. Variables stand for those not given.
	MongoDB string
	Brokers []string
	// Worker holds the worker's settings, or is nil if they are not known.
	Worker Settings
}

// Result is a configuration, and what its reader must know.
type Result struct {
	// File is always one that package config accepts, once Variables are set.
	File []byte
	// Variables are the environment variables that File needs.
	Variables []Variable
	// Notes are sentences about what was assumed, and what to do before the first run.
	Notes []string
	// Left is empty if File gives the connector's records.
	Left []Left
}

// Variable is an environment variable, and what it must hold.
type Variable struct{ Name, Meaning string }

// Left names settings that were not carried over.
type Left struct {
	Keys   []string
	Reason string
}

func (l Left) String() string { return strings.Join(l.Keys, ", ") + ": " + l.Reason }

// conversion is the state of one call of Convert.
type conversion struct {
	settings Settings
	// read holds the keys that are accounted for, and reasons says why some of them are left.
	read    map[string]bool
	reasons map[string]string
	notes   []string
	draft   draft
}

// Convert returns an error only if the settings are not those of a MongoDB source connector that could run.
func Convert(connector Settings, options Options) (Result, error) {
	c := &conversion{settings: maps.Clone(connector), read: map[string]bool{}, reasons: map[string]string{}}
	c.inherit(options.Worker)
	c.draft = newDraft(c.pipelineName(), options)

	var err error
	switch className(c.get("connector.class").value) {
	case "MongoDbConnector", "MongoDb":
		err = c.debezium()
	case "MongoSourceConnector", "MongoSource":
		err = c.mongoKafka()
	default:
		err = errors.New("has no connector.class that tidemark replaces; expected JSON or properties with " +
			"io.debezium.connector.mongodb.MongoDbConnector or com.mongodb.kafka.connect.MongoSourceConnector, " +
			"which in properties takes no quotes")
	}
	if err != nil {
		return Result{}, err
	}
	c.producer()
	c.topicCreation()
	c.errorTolerance()
	c.leaveUnread()

	result := Result{Notes: c.notes, Left: c.left()}
	body, err := c.draft.text()
	if err != nil {
		return Result{}, fmt.Errorf("gives no valid configuration: %w", err)
	}
	result.Variables = variablesIn(body)
	result.File = append(result.header(), body...)
	return result, nil
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// pipelineName returns a name that can be part of the checkpoint topic's. Connectors with different names must not get
// the same one, so a name that has to be changed ends in a hash.
func (c *conversion) pipelineName() string {
	const maxSize = 100
	name := c.raw("name").value
	if name == "" || hasPlaceholder(name) {
		c.note("The connector's name is not known. Give the file a name that no other pipeline on these brokers has.")
		return "connector"
	}
	safe := unsafeInName.ReplaceAllString(name, "-")
	if safe == name && len(name) <= maxSize {
		return name
	}
	return fmt.Sprintf("%.*s-%08x", maxSize, safe, crc32.ChecksumIEEE([]byte(name)))
}

// className returns a Java class's name without its package. Kafka Connect accepts either.
func className(class string) string { return class[strings.LastIndex(class, ".")+1:] }

func (c *conversion) note(sentence string) {
	if !slices.Contains(c.notes, sentence) {
		c.notes = append(c.notes, sentence)
	}
}

// leave records that settings are not carried over. The first reason for a setting is the one that is kept.
func (c *conversion) leave(reason string, keys ...string) {
	for _, key := range keys {
		c.read[key], c.reasons[key] = true, cmp.Or(c.reasons[key], reason)
	}
}

// try lets change edit the draft. If that fails, or the file would no longer load, it restores the draft and leaves the
// settings.
func (c *conversion) try(change func() error, keys ...string) {
	if err := c.edit(change); err != nil {
		c.leave(err.Error(), keys...)
	}
}

// tryEach is like try for the entries of a list. An entry that cannot be carried over does not cost the others.
func (c *conversion) tryEach(list setting, add func(entry string) error) {
	addAll := func() (err error) {
		for _, entry := range list.list() {
			err = cmp.Or(err, add(entry))
		}
		return err
	}
	if c.edit(addAll) == nil { // Loading the file once is much faster than loading it for each entry.
		return
	}
	for _, entry := range list.list() {
		c.try(func() error { return add(entry) }, list.key)
	}
}

func (c *conversion) edit(change func() error) error {
	before := c.draft.clone()
	err := change()
	if err == nil {
		_, err = c.draft.text()
	}
	if err != nil {
		c.draft = before
	}
	return err
}

// settingName matches what can be shown as a name. In a broken properties file, a piece of a secret can be read as a key.
var settingName = regexp.MustCompile(`^[A-Za-z_][\w-]*(\.[\w$-]*)+$|^[a-z_][A-Za-z_-]{0,23}$`)

// left groups the settings by their reason, in the order of their names.
func (c *conversion) left() (all []Left) {
	index := map[string]int{}
	for _, key := range slices.Sorted(maps.Keys(c.reasons)) {
		reason := c.reasons[key]
		if _, known := index[reason]; !known {
			index[reason] = len(all)
			all = append(all, Left{Reason: reason})
		}
		if !settingName.MatchString(key) {
			key = "(a malformed name, which is not shown)"
		}
		group := &all[index[reason]]
		group.Keys = append(group.Keys, key)
	}
	return all
}

// header repeats the result as comments, so that it stays with the file.
func (r Result) header() []byte {
	lines := []string{"Written by `tidemark init --from-connector`."}
	lines = append(lines, r.Notes...)
	for _, left := range r.Left {
		lines = append(lines, "NOT CARRIED OVER: "+left.String())
	}
	const maxLines, maxLineSize = 100, 1000 // The file has a limit on its size.
	var text []byte
	for _, line := range lines[:min(len(lines), maxLines)] {
		text = fmt.Appendf(text, "# %.*s\n", maxLineSize, unprintable.ReplaceAllString(line, " "))
	}
	return text
}

var unprintable = regexp.MustCompile(`[^ -~]`)
