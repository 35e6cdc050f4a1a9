// Package offsets reads the position that Kafka Connect stored for Debezium's or MongoDB's source connector, so that a
// stream can continue from there. It does no I/O.
package offsets

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/textfile"
)

// Parse reads the offsets of these connectors.
const (
	Debezium   = "debezium"
	MongoKafka = "mongo-kafka"
)

// MaxSize is the most bytes that Parse accepts. It is enough for a dump of an offsets topic that has not been compacted
// for weeks.
const MaxSize = 64 << 20

// maxListedKeys is how many keys an error lists.
const maxListedKeys = 5

// Offset is where a connector stopped.
type Offset struct {
	// Token is the whole resume token, or nil.
	Token bson.Raw
	// Time is set if there is no token. The connector would resume at this time, not after it.
	Time bson.Timestamp
}

// Parse reads a connector's offset from a bare offset value, from the console consumer's
// KEY<TAB>VALUE lines, or from the reply of GET /connectors/NAME/offsets.
func Parse(connector string, data []byte) (Offset, error) {
	if connector != Debezium && connector != MongoKafka {
		return Offset{}, fmt.Errorf("unknown connector %q: use debezium or mongo-kafka", connector)
	}
	if len(data) > MaxSize {
		return Offset{}, fmt.Errorf("the file is over %d MiB; keep only the connector's last line", MaxSize>>20)
	}
	text := textfile.Decode(data)
	if bytes.IndexByte(text, 0) >= 0 {
		return Offset{}, errors.New("the file contains a NUL, as UTF-16 without a byte order mark does; save it as UTF-8")
	}
	entries, err := readEntries(bytes.TrimSpace(text))
	if err != nil {
		return Offset{}, err
	}
	if len(entries) == 0 {
		return Offset{}, errors.New("the file holds no offset: the connector has stored none yet, or its offset was cleared")
	}
	first, err := entries[0].offset(connector)
	for _, other := range entries[1:] {
		offset, otherErr := other.offset(connector)
		if err != nil || otherErr != nil || !bytes.Equal(offset.Token, first.Token) || offset.Time != first.Time {
			return Offset{}, conflictError(entries)
		}
	}
	return first, err
}

func conflictError(entries []entry) error {
	var keys []string
	for _, e := range entries[:min(len(entries), maxListedKeys)] {
		keys = append(keys, e.label)
	}
	if len(entries) > maxListedKeys {
		keys = append(keys, "and more")
	}
	return fmt.Errorf("the file holds %d offsets with different positions (%s). "+
		"Keep only the lines of the connector to take over, with grep for example, or only its offset value. "+
		"If they belong to the shards of one connector, no single token covers them all: "+
		"start from the earliest one's time with `tidemark checkpoint set --time`",
		len(entries), strings.Join(keys, "; "))
}

// maxTokenSize is far above the size of any real token, which holds a time and a document's key.
const maxTokenSize = 1 << 20

func (e entry) offset(connector string) (Offset, error) {
	storedBy, read := MongoKafka, mongoKafkaOffset
	if v := e.value; v["resume_token"] != nil || v["sec"] != nil || v["initsync"] != nil {
		storedBy, read = Debezium, debeziumOffset
	} else if v["_id"] == nil {
		return Offset{}, fmt.Errorf("the offset has no position: it has neither Debezium's resume_token or sec, nor mongo-kafka's _id; %s", expectedForms)
	}
	if storedBy != connector {
		return Offset{}, fmt.Errorf("the offset was stored by %s, not by %s: use --from %[1]s", storedBy, connector)
	}
	return read(e.value)
}

// text returns a member as text, whether it is a string, a number or a boolean. The connectors store their flags both
// as strings and as booleans.
func (o object) text(name string) string {
	var s string
	if json.Unmarshal(o[name], &s) == nil {
		return s
	}
	return string(o[name])
}

func debeziumOffset(v object) (Offset, error) {
	const remedy = "let the connector finish it, stop the connector, and read its offset again"
	if v.text("initsync") == "true" {
		return Offset{}, errors.New("the offset is from an unfinished snapshot, so some documents were never published: " + remedy)
	}
	if v.text("incremental_snapshot_collections") != "" {
		return Offset{}, errors.New("the offset is from an unfinished incremental snapshot, which would never be completed: " + remedy)
	}
	if text := v.text("resume_token"); text != "" {
		if token, err := base64.StdEncoding.DecodeString(text); err == nil && isToken(token) {
			return Offset{Token: token}, nil
		}
		if token := bsoncore.NewDocumentBuilder().AppendString("_data", text).Build(); isToken(token) {
			return Offset{Token: bson.Raw(token)}, nil
		}
		return Offset{}, errors.New("the offset's resume_token is neither a token in base64 nor its _data in hex; was it cut short?")
	}
	seconds, errSeconds := strconv.ParseInt(v.text("sec"), 10, 64)
	increment, errIncrement := strconv.ParseInt(v.text("ord"), 10, 64)
	if errSeconds != nil || errIncrement != nil || seconds <= 0 || increment < 0 || max(seconds, increment) > math.MaxUint32 {
		return Offset{}, errors.New("the offset has no position: no resume_token, and no time as whole numbers in sec and ord; " +
			"let the connector publish one change, stop it, and read its offset again")
	}
	return Offset{Time: bson.Timestamp{T: uint32(seconds), I: uint32(increment)}}, nil
}

func mongoKafkaOffset(v object) (Offset, error) {
	text := v.text("_id")
	var token bson.Raw
	// json.Valid limits the depth of nesting, which the driver's parser does not.
	readable := len(text) <= maxTokenSize && json.Valid([]byte(text)) && strings.HasPrefix(strings.TrimSpace(text), "{") &&
		bson.UnmarshalExtJSON([]byte(text), false, &token) == nil
	if v.text("copy") == "true" || readable && !token.Lookup("copyingData").IsZero() {
		return Offset{}, errors.New("the offset is from an unfinished copy of the existing documents: " +
			"let the connector finish it and publish one change, stop the connector, and read its offset again")
	}
	if !readable || !isToken(token) {
		return Offset{}, errors.New(`the offset has no position: its _id is not a resume token such as {"_data": "82…"}`)
	}
	return Offset{Token: token}, nil
}

// isToken reports whether doc is a resume token, whose _data starts with a cluster time.
func isToken(doc []byte) bool {
	const timestampTag, timestampSize = 0x82, 8
	var data []byte
	err := bsonjson.Walk(doc, func(name []byte, value bson.RawValue) (err error) {
		switch {
		case string(name) == "_data" && value.Type == bson.TypeString:
			data, err = hex.DecodeString(value.StringValue())
		case string(name) != "_typeBits" || value.Type != bson.TypeBinary:
			err = errors.New("not a token's field")
		}
		return err
	})
	return err == nil && len(doc) <= maxTokenSize && len(data) > timestampSize && data[0] == timestampTag
}
