package format

import (
	"fmt"
	"strings"
)

// These are Debezium's key and envelope schemas up to the schema's name. The encoder appends the name, which starts
// with the topic.
var (
	keySchemaStart = `{"schema":{"type":"struct","fields":[` + required("string", "id") + `],"optional":false,"name":"`

	envelopeSchemaStart = `{"schema":{"type":"struct","fields":[` + strings.Join([]string{
		jsonText("before"),
		jsonText("after"),
		structSchema(true, "io.debezium.connector.mongodb.changestream.updatedescription", `,"field":"updateDescription"`,
			`{"type":"array","items":{"type":"string","optional":false},"optional":true,"field":"removedFields"}`,
			jsonText("updatedFields"),
			`{"type":"array","items":`+structSchema(false, "io.debezium.connector.mongodb.changestream.truncatedarray", "",
				required("string", "field"), required("int32", "size"))+`,"optional":true,"field":"truncatedArrays"}`),
		structSchema(false, "io.debezium.connector.mongo.Source", `,"field":"source"`,
			required("string", "version"), required("string", "connector"), required("string", "name"), required("int64", "ts_ms"),
			`{"type":"string","optional":true,"name":"io.debezium.data.Enum","version":1,"parameters":{"allowed":`+
				`"true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"},"default":"false","field":"snapshot"}`,
			required("string", "db"), optional("string", "sequence"), optional("int64", "ts_us"), optional("int64", "ts_ns"),
			required("string", "collection"), required("int32", "ord"),
			optional("string", "lsid"), optional("int64", "txnNumber"), optional("int64", "wallTime")),
		optional("string", "op"),
		optional("int64", "ts_ms"),
		structSchema(true, "event.block", `,"field":"transaction"`,
			required("string", "id"), required("int64", "total_order"), required("int64", "data_collection_order")),
	}, ",") + `],"optional":false,"name":"`
)

func required(kind, name string) string {
	return fmt.Sprintf(`{"type":%q,"optional":false,"field":%q}`, kind, name)
}

func optional(kind, name string) string {
	return fmt.Sprintf(`{"type":%q,"optional":true,"field":%q}`, kind, name)
}

func jsonText(name string) string {
	return fmt.Sprintf(`{"type":"string","optional":true,"name":"io.debezium.data.Json","version":1,"field":%q}`, name)
}

func structSchema(isOptional bool, name, lastMember string, fields ...string) string {
	return fmt.Sprintf(`{"type":"struct","fields":[%s],"optional":%t,"name":%q,"version":1%s}`,
		strings.Join(fields, ","), isOptional, name, lastMember)
}
