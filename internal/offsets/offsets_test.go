package offsets

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"
)

const (
	token = `{"_data": "826957352500000003"}`

	debeziumKey   = `["shop-cdc",{"server_id":"cdc"}]`
	debeziumValue = `{"sec":1767323045,"ord":3,"resume_token":"IwAAAAJfZGF0YQATAAAAODI2OTU3MzUyNTAwMDAwMDAzAAA="}`
	debeziumLine  = debeziumKey + "\t" + debeziumValue + "\n"
	olderLine     = debeziumKey + "\t" + `{"sec":1767323000,"ord":1}` + "\n"
	otherLine     = `["other",{"ns":"mongodb://me:secret@db1/shop"}]` + "\t" + `{"_id":"{\"_data\": \"826957352500000009\"}"}` + "\n"
	mongoValue    = `{"_id":"{\"_data\": \"826957352500000003\"}","HEARTBEAT":"true"}`
)

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

var accepted = []struct{ name, connector, file, want string }{
	{"a bare value", Debezium, debeziumValue, token},
	{"a token in hex", Debezium, `{"sec":-1,"ord":-1,"resume_token":"826957352500000003"}`, token},
	{"a time alone", Debezium, `{"sec":1767323045,"ord":3,"resume_token":null,"initsync":false}`, "{1767323045 3}"},
	{"the last record of a key", Debezium, olderLine + debeziumLine + "Processed a total of 2 messages\n", token},
	{"a key in another order", Debezium, `["c",{"a":1,"b":2}] {"sec":1,"ord":1}` + "\n" + `["c",{"b":2,"a":1}]  ` + debeziumValue, token},
	{"another key that was cleared", Debezium, otherLine + debeziumLine + strings.Split(otherLine, "\t")[0] + "\tnull", token},
	{"keys that agree", Debezium, debeziumLine + strings.Replace(debeziumLine, "shop-cdc", "twin", 1), token},
	{"a BOM and CRLF", Debezium, "\uFEFF" + strings.ReplaceAll(olderLine+debeziumLine, "\n", "\r\n"), token},
	{"UTF-16 with a BOM", Debezium, inUTF16(binary.LittleEndian, "\uFEFF"+debeziumLine), token},
	{"big-endian UTF-16 with a BOM", Debezium, inUTF16(binary.BigEndian, "\uFEFF"+debeziumLine), token},
	{"a heartbeat", MongoKafka, mongoValue, token},
	{"a reply", MongoKafka, "{\n\"offsets\": [{\"partition\": {\"ns\": \"x\"},\n\"offset\": " + mongoValue + "}]}", token},
	{
		"type bits", MongoKafka, `{"_id":"{\"_data\": \"826957352500000003\", \"_typeBits\": {\"$binary\": \"QA==\", \"$type\": \"00\"}}"}`,
		`{"_data": "826957352500000003","_typeBits": {"$binary":{"base64":"QA==","subType":"00"}}}`,
	},
}

var rejected = []struct{ connector, file, want string }{
	{"maxwell", debeziumValue, "unknown connector"},
	{Debezium, "", "holds no offset"},
	{Debezium, `{"offsets":[]}`, "holds no offset"},
	{Debezium, debeziumLine + debeziumKey + "\tnull", "holds no offset"},
	{Debezium, `{"error_code":404,"message":"Unknown connector"}`, "Unknown connector"},
	{Debezium, olderLine + debeziumLine[:60], "line 2 cannot be read"},
	{Debezium, debeziumValue + "\n" + debeziumValue, "print.key=true"},
	{Debezium, debeziumLine + otherLine, `"other" {"ns":"mongodb://db1/shop"}). Keep only the lines`},
	{Debezium, `{"initsync":true,` + debeziumValue[1:], "unfinished snapshot"},
	{Debezium, `{"incremental_snapshot_collections":"[{}]",` + debeziumValue[1:], "unfinished incremental snapshot"},
	{Debezium, `{"sec":1,"ord":1,}`, "not valid JSON"},
	{Debezium, `{"sec":-1,"ord":-1}`, "no position"},
	{Debezium, `{"sec":4294967296,"ord":1}`, "no position"},
	{Debezium, `{"lsn":5}`, "no position"},
	{Debezium, `{"sec":5,"ord":1,"resume_token":"IwAAAAJfZGF0"}`, "cut short"},
	{Debezium, mongoValue, "use --from mongo-kafka"},
	{Debezium, "\xff\xfe{", "line 1 cannot be read"},
	{Debezium, inUTF16(binary.BigEndian, debeziumLine), "UTF-16 without a byte order mark"},
	{MongoKafka, debeziumLine, "use --from debezium"},
	{MongoKafka, `{"_id":"{\"_id\": 7}","copy":"true"}`, "unfinished copy"},
	{MongoKafka, `{"_id":"{\"_id\": 7, \"copyingData\": true}"}`, "unfinished copy"},
	{MongoKafka, `{"_id":"{}"}`, "no position"},
}

func TestParseReadsEveryFormOfOffsetFile(t *testing.T) {
	for _, c := range accepted {
		offset, err := Parse(c.connector, []byte(c.file))
		got := fmt.Sprint(offset.Time)
		if offset.Token != nil {
			got = offset.Token.String()
		}
		if got != c.want || err != nil {
			t.Errorf("%s: got %s, %v; want %s", c.name, got, err, c.want)
		}
	}
}

func TestParseSaysWhyItRejectsAFile(t *testing.T) {
	for _, c := range rejected {
		if _, err := Parse(c.connector, []byte(c.file)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: %v, want %q", c.file, err, c.want)
		}
	}
	if _, err := Parse(Debezium, make([]byte, MaxSize+1)); err == nil || !strings.Contains(err.Error(), "over 64 MiB") {
		t.Errorf("a huge file: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range accepted {
		f.Add([]byte(c.file))
	}
	for _, c := range rejected {
		f.Add([]byte(c.file))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		for _, connector := range []string{Debezium, MongoKafka} {
			offset, err := Parse(connector, file)
			if err == nil && ((offset.Token == nil) == offset.Time.IsZero() || offset.Token != nil && offset.Token.Validate() != nil) {
				t.Fatalf("%s: %+v is not one position", connector, offset)
			}
		}
	})
}
