package format

import (
	"fmt"
	"strings"
	"unicode/utf16"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// MaxTopicSize is Kafka's limit on a topic's name.
	MaxTopicSize = 249
	// maxPrefixSize leaves room for the longest database name, and the start of a collection's.
	maxPrefixSize = 160
)

// CheckPrefix returns an error if no topic can start with the prefix.
func CheckPrefix(prefix string) error {
	if legalTopic(prefix) != prefix || len(prefix) > maxPrefixSize {
		return fmt.Errorf("topic_prefix %q must be at most %d of the characters A-Z a-z 0-9 . _ -", prefix, maxPrefixSize)
	}
	return nil
}

// TopicOf returns the topic of a collection, which others may share. The prefix may be empty.
func TopicOf(prefix string, ns pipeline.Namespace) string {
	if prefix != "" {
		prefix += "."
	}
	return legalTopic(prefix + fullName(ns))
}

// PublishedNamespace returns the collection whose topic gets an event. For a rename that is the old name, unless only
// the new one is selected.
func PublishedNamespace(e *pipeline.Event) pipeline.Namespace {
	if e.Op == pipeline.OpRename && e.Match != e.Namespace.Collection && e.Match != e.Namespace.String() {
		return e.To
	}
	return e.Namespace
}

// Topic returns the topic of a collection, or of a database if ns has no collection. It returns a *recovery.Fault if
// the topic collides with that of another name.
func (enc *Encoder) Topic(ns pipeline.Namespace) (string, error) {
	if topic, ok := enc.topics[ns]; ok {
		return topic, nil
	}
	if strings.Trim(ns.Database, ".") == "" {
		return "", &recovery.Fault{Cause: recovery.BadEvent, Err: fmt.Errorf("%q has no database to name its topic after", ns)}
	}
	topic := TopicOf(enc.options.TopicPrefix, ns)
	folded := strings.ReplaceAll(topic, ".", "_")
	if owner, taken := enc.owners[folded]; taken && !enc.options.ShareTopics {
		return "", collision(owner, enc.topics[owner], ns, topic)
	}
	enc.topics[ns], enc.owners[folded] = topic, ns
	return topic, nil
}

func fullName(ns pipeline.Namespace) string {
	if ns.Collection == "" {
		return ns.Database
	}
	return ns.String()
}

func collision(first pipeline.Namespace, firstTopic string, second pipeline.Namespace, secondTopic string) *recovery.Fault {
	outcome := "both give the topic " + firstTopic
	if firstTopic != secondTopic {
		outcome = fmt.Sprintf("give the topics %s and %s, which collide because Kafka treats . and _ as the same", firstTopic, secondTopic)
	}
	return &recovery.Fault{
		Cause:  recovery.BadEvent,
		Err:    fmt.Errorf("%q and %q %s", fullName(first), fullName(second), outcome),
		Remedy: "Exclude one of them with exclude_collections; to publish it too, give it a sink with another topic_prefix",
	}
}

// legalTopic replaces illegal characters with _. Like Debezium it writes one for each UTF-16 unit, so that both produce
// the same name.
func legalTopic(name string) string {
	topic := make([]byte, 0, len(name))
	for _, r := range name {
		switch {
		case !IllegalInTopic(r):
			topic = append(topic, byte(r))
		case utf16.RuneLen(r) == 2:
			topic = append(topic, "__"...)
		default:
			topic = append(topic, '_')
		}
	}
	return string(topic[:min(len(topic), MaxTopicSize)])
}

// IllegalInTopic reports whether Kafka rejects a character in a topic's name.
func IllegalInTopic(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
}
