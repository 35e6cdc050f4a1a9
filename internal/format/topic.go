package format

import (
	"errors"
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

// legalTopicText says which names CheckTopic accepts.
const legalTopicText = "1 to 249 of the characters a-z, A-Z, 0-9, '.', '_' and '-'"

// CheckTopic returns an error unless Kafka accepts the name for a topic. The error does not quote the name, which may
// be a document's text.
func CheckTopic(name string) error {
	if name == "" || name == "." || name == ".." || len(name) > MaxTopicSize || strings.ContainsFunc(name, IllegalInTopic) {
		return errors.New("is not a valid topic name, which has " + legalTopicText)
	}
	return nil
}

// FoldTopic returns a name that is equal for the topics which cannot both exist, since Kafka treats . and _ as the same.
func FoldTopic(name string) string { return strings.ReplaceAll(name, ".", "_") }

// topicShare is a topic, as FoldTopic spells it, or the part of one that has a collection in its keys.
type topicShare struct{ topic, inKeys string }

// topicOwner is the first collection that has been given a topicShare.
type topicOwner struct {
	namespace pipeline.Namespace
	topic     string
	shares    bool
}

// Topic returns the topic of a collection, or of a database if c has no collection. It returns a *recovery.Fault if the
// name is illegal, or if the topic collides with that of another collection and their routes do not share it.
func (enc *Encoder) Topic(c Collection) (string, error) {
	r := enc.routingOf(c)
	if err := enc.reserveTopic(r); err != nil {
		return "", err
	}
	return r.topicName, nil
}

// TopicName returns the name that Topic checks.
func (enc *Encoder) TopicName(c Collection) string { return enc.routingOf(c).topicName }

func (enc *Encoder) reserveTopic(r *routing) error {
	if r.reserved || r.outbox != nil { // An outbox's documents choose their topics.
		return nil
	}
	ns := r.collection.Namespace
	if strings.Trim(ns.Database, ".") == "" {
		return &recovery.Fault{Cause: recovery.BadEvent, Err: fmt.Errorf("%q has no database to name its topic after", ns)}
	}
	if err := r.checkKeyVisible(); err != nil {
		return err
	}
	if err := CheckTopic(r.topicName); err != nil {
		return &recovery.Fault{
			Cause: recovery.BadEvent, Err: fmt.Errorf("the route of %q gives it the topic %q, which %w", ns, r.topicName, err),
			Remedy: "Give that collection a route with another topic, or exclude it with exclude_collections",
		}
	}
	this := topicOwner{namespace: ns, topic: r.topicName, shares: r.sharesTopic}
	whole := topicShare{topic: FoldTopic(r.topicName)}
	shares := []topicShare{whole}
	if r.keyMember.name != "" {
		shares = append(shares, topicShare{whole.topic, r.keyMember.value})
	}
	for _, share := range shares {
		owner, taken := enc.owners[share]
		shared := share == whole && owner.shares && this.shares && owner.topic == this.topic
		switch {
		case !taken:
			enc.owners[share] = this
		case owner.namespace != ns && !shared && !enc.options.ShareTopics:
			return collision(owner.namespace, owner.topic, ns, this.topic)
		}
	}
	r.reserved = true
	return nil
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
		Remedy: "Exclude one of them with exclude_collections; to publish it too, give it a route with another topic",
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
