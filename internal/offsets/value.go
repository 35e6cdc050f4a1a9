package offsets

import (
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
)

// maxTokenSize is far above the size of any real token, which holds a time and a document's key.
const maxTokenSize = 1 << 20

func (e entry) offset(connector string) (Offset, error) {
	var storedBy string
	switch v := e.value; {
	case v["resume_token"] != nil || v["sec"] != nil || v["initsync"] != nil:
		storedBy = Debezium
	case v["_id"] != nil:
		storedBy = MongoKafka
	default:
		return Offset{}, fmt.Errorf("the offset has no position: it has neither Debezium's resume_token or sec, nor mongo-kafka's _id; %s", expectedForms)
	}
	if storedBy != connector {
		return Offset{}, fmt.Errorf("the offset was stored by %s, not by %s: use --from %[1]s", storedBy, connector)
	}
	if connector == Debezium {
		return debeziumOffset(e.value)
	}
	return mongoKafkaOffset(e.value)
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
