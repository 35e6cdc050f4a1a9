package fromconnector

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"

	"github.com/tidemark-cdc/tidemark/internal/textfile"
)

// MaxSize is the size of the largest file that Parse reads.
const MaxSize = 1 << 20

// Settings are a connector's or a worker's, by name. Like Kafka Connect, they hold every value as trimmed text.
type Settings map[string]string

// Parse reads a file of JSON or of Java properties. Its errors show nothing of the file, which may hold secrets.
func Parse(data []byte) (Settings, error) {
	if len(data) > MaxSize {
		return nil, errors.New("is larger than 1 MiB; expected the configuration of one connector")
	}
	text := textfile.Decode(data)
	if bytes.ContainsRune(text, 0) {
		return nil, errors.New("contains a NUL; expected text in UTF-8, or UTF-16 with a byte order mark")
	}
	if startOfJSON.Match(text) {
		return parseJSON(text)
	}
	return parseProperties(text)
}

// startOfJSON also matches JSON after comments, so that the error is about those.
var startOfJSON = regexp.MustCompile("^\\s*(\\[|((//|/\\*|#|```).*\\n\\s*)*\\{)")

var lineInError = regexp.MustCompile(`Line (\d+)`)

func parseProperties(text []byte) (Settings, error) {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	if !utf8.Valid(text) {
		loader.Encoding = properties.ISO_8859_1 // Java's own encoding for these files
	}
	// The library continues a line only over a line break of one character, and not at the end of the file.
	file, err := loader.LoadBytes(append(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), '\n'))
	if err != nil {
		return nil, fmt.Errorf(`is neither JSON nor Java properties, near %s; expected NAME=VALUE, with \\ for a backslash`,
			strings.ToLower(lineInError.FindString(err.Error())))
	}
	settings := Settings{}
	for key, value := range file.Map() {
		settings[key] = strings.TrimSpace(value)
	}
	return settings, nil
}

type jsonObject map[string]json.RawMessage

// parseJSON reads the bare settings, a request or a reply with the settings under config, or a list of one of these.
func parseJSON(text []byte) (Settings, error) {
	var object jsonObject
	err := json.Unmarshal(text, &object)
	if syntaxErr, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(text[:max(syntaxErr.Offset-1, 0)], []byte("\n"))
		return nil, fmt.Errorf("is not valid JSON at line %d; expected what Kafka Connect accepts, with no comments or trailing commas", line)
	}
	if err != nil {
		var list []jsonObject
		if json.Unmarshal(text, &list) != nil || len(list) != 1 {
			return nil, errors.New("is a list; expected the configuration of one connector")
		}
		object = list[0]
	}

	settings := Settings{}
	var inner jsonObject
	if json.Unmarshal(object["config"], &inner) == nil && inner != nil {
		if _, named := inner["name"]; !named && object["name"] != nil {
			inner["name"] = object["name"]
		}
		object = inner
	}
	for key, value := range object {
		if string(value) != "null" {
			settings[key] = strings.TrimSpace(jsonText(value))
		}
	}
	return settings, nil
}

// jsonText returns a string's content, a list of strings with commas between them, and any other value as it is written.
func jsonText(value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) == nil {
		return text
	}
	var list []string
	if json.Unmarshal(value, &list) == nil {
		return strings.Join(list, ",")
	}
	return string(value)
}
