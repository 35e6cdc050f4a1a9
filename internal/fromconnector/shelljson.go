package fromconnector

import (
	"encoding/json"
	"errors"
	"regexp"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// shellToken matches a JSON string, and what MongoDB's Java driver accepts beyond JSON.
var shellToken = regexp.MustCompile(`"(?:\\.|[^"\\])*"` +
	`|'(?P<quoted>(?:\\.|[^'\\])*)'` +
	`|/(?P<pattern>(?:\\.|[^/\\])+)/(?P<options>[a-z]*)` +
	`|(?P<name>[$\pL_][$\pL\pN_]*)\s*:` +
	`|(?:new )?(?P<type>ObjectId|ISODate|NumberLong|NumberInt|NumberDecimal)\(\s*["']?(?P<argument>[\w:.+-]*)["']?\s*\)` +
	`|,\s*(?P<closing>[}\]])`)

var wrapperOfType = map[string]string{
	"ObjectId": "$oid", "ISODate": "$date", "NumberLong": "$numberLong", "NumberInt": "$numberInt", "NumberDecimal": "$numberDecimal",
}

// maxDepth is far more than a pipeline needs, and keeps the recursion on one small.
const maxDepth = 100

// unmarshalShellJSON reads Extended JSON in which names need no quotes, strings may have single ones, and values may be
// written as in MongoDB's shell.
func unmarshalShellJSON[T bson.D | []bson.D](text string, value *T) error {
	quote := func(text string) string {
		quoted, _ := json.Marshal(text) // A string always marshals.
		return string(quoted)
	}
	strict := shellToken.ReplaceAllStringFunc(text, func(token string) string {
		groups := shellToken.FindStringSubmatch(token)
		group := func(name string) string { return groups[shellToken.SubexpIndex(name)] }
		switch {
		case token[0] == '"':
			return token
		case token[0] == '\'':
			return `"` + strings.NewReplacer(`\\`, `\\`, `\'`, `'`, `\"`, `\"`, `"`, `\"`).Replace(group("quoted")) + `"`
		case token[0] == '/':
			return `{"$regularExpression":{"pattern":` + quote(group("pattern")) + `,"options":` + quote(group("options")) + `}}`
		case token[0] == ',':
			return group("closing")
		case group("type") != "":
			return `{"` + wrapperOfType[group("type")] + `":` + quote(group("argument")) + `}`
		}
		return quote(group("name")) + ":"
	})
	var wrapper struct{ Value T }
	if !json.Valid([]byte(strict)) || depthOf(strict) > maxDepth || bson.UnmarshalExtJSON([]byte(`{"value":`+strict+`}`), false, &wrapper) != nil {
		return errors.New("is not JSON that init can read")
	}
	*value = wrapper.Value
	return nil
}

// depthOf returns how deeply brackets are nested, also inside strings.
func depthOf(text string) (deepest int) {
	depth := 0
	for _, r := range text {
		switch r {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
		deepest = max(deepest, depth)
	}
	return deepest
}
