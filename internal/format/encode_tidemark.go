package format

import (
	"encoding/hex"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// tidemark is our own format.
type tidemark struct{ canonical, tombstones bool }

func (*tidemark) publishes(c *change) bool {
	return c.event.Op != pipeline.OpDropDatabase // Each collection has had its own drop.
}

func (t *tidemark) encode(c *change, topic string, out *output) {
	e := c.event
	out.value = t.appendValue(out.value, c, out)
	if e.Op.OnDocument() {
		out.key = out.check(bsonjson.AppendKey(out.key, c.keyValue))
	} else {
		// A compacted topic rejects a record without a key. This key cannot be that of a document, because there the $
		// that starts a field name is escaped.
		out.key = append(appendString(append(out.key, `{"$op":`...), string(e.Op)), '}')
	}
	if member := c.routing.keyMember; member.name != "" {
		out.text = append(out.text[:0], out.key...)
		out.key = appendString(append(appendString(append(out.key[:0], '{'), member.name), ':'), member.value)
		out.key = append(bsonjson.AppendString(append(out.key, `,"id":`...), out.text), '}')
	}
	if out.key == nil {
		out.key = []byte{} // The _id "" has an empty key, which in Kafka differs from no key.
	}
	out.add(Record{Topic: topic, Key: out.key, Value: out.value, Everywhere: !e.Op.OnDocument()})
	if e.Op == pipeline.OpDelete && t.tombstones {
		out.add(Record{Topic: topic, Key: out.key})
	}
}

func (t *tidemark) appendValue(dst []byte, c *change, out *output) []byte {
	e := c.event
	dst = bsonjson.AppendString(append(dst, `{"id":`...), idInToken(c.token, e))
	dst = appendString(append(dst, `,"op":`...), string(e.Op))
	dst = appendNamespace(append(dst, ','), e.Namespace)
	if e.Op == pipeline.OpRename {
		dst = append(appendNamespace(append(dst, `,"to":{`...), e.To), '}')
	}
	var updated bson.Raw
	if e.Delta != nil {
		updated = c.delta.Updated
	}
	for _, member := range [...]struct {
		name string
		doc  bson.Raw
	}{{`,"key":`, c.key}, {`,"document":`, c.document}, {`,"before":`, c.before}, {`,"updated":`, updated}} {
		if member.doc != nil {
			dst = out.check(bsonjson.AppendExtended(append(dst, member.name...), documentValue(member.doc), t.canonical))
		}
	}
	if e.Delta != nil {
		dst = appendPaths(append(dst, `,"removed":`...), c.delta.Removed, appendString)
		dst = appendTruncations(append(dst, `,"truncated":`...), c.delta.Truncated, `{"path":`, appendString)
	}
	if c.delta.Disambiguated != nil {
		dst = out.check(bsonjson.AppendExtended(append(dst, `,"disambiguated":`...), documentValue(c.delta.Disambiguated), false))
	}
	dst = strconv.AppendUint(append(dst, `,"cluster_time":"`...), uint64(e.ClusterTime.Seconds()), 10)
	dst = strconv.AppendUint(append(dst, '.'), uint64(e.ClusterTime.Increment()), 10)
	dst = appendMillisecondTime(append(dst, `","time":"`...), e.Time)
	if c.session != nil {
		_, session, _ := field(c.session, "id").BinaryOK()
		dst = hex.AppendEncode(append(dst, `","transaction":"`...), session)
		dst = strconv.AppendInt(append(dst, ':'), c.txnNumber, 10)
	}
	return append(dst, `"}`...)
}

// appendMillisecondTime appends a time in the layout 2006-01-02T15:04:05.000Z. Package time is several times as quick
// with RFC3339 as with any other layout.
func appendMillisecondTime(dst []byte, t time.Time) []byte {
	dst = t.UTC().AppendFormat(dst, time.RFC3339)
	ms := t.Nanosecond() / int(time.Millisecond)
	return append(dst[:len(dst)-len("Z")], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10), 'Z')
}

func appendNamespace(dst []byte, ns pipeline.Namespace) []byte {
	dst = appendString(append(dst, `"database":`...), ns.Database)
	return appendString(append(dst, `,"collection":`...), ns.Collection)
}
