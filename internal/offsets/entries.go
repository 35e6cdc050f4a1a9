package offsets

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
)

const forms = "expected an offset's JSON value, the KEY<TAB>VALUE lines of kafka-console-consumer with print.key=true, " +
	"or the reply of GET /connectors/NAME/offsets"

// object is a JSON object whose members are not yet decoded. It is nil for null.
type object map[string]json.RawMessage

// entry is the last offset of one of a connector's partitions.
type entry struct {
	label string
	value object
}

// consumerSummary is what the console consumer prints on its way out.
var consumerSummary = regexp.MustCompile(`^Processed a total of \d+ messages$`)

func readEntries(text []byte) ([]entry, error) {
	var whole object
	if json.Unmarshal(text, &whole) != nil {
		return readLines(text)
	}
	switch {
	case whole == nil:
		return nil, nil
	case whole["error_code"] != nil:
		return nil, fmt.Errorf("the file holds an error from Kafka Connect, not an offset: %.200s", whole["message"])
	case whole["offsets"] != nil:
		return readReply(whole["offsets"])
	}
	return []entry{{value: whole}}, nil
}

func readReply(list json.RawMessage) ([]entry, error) {
	var items []struct{ Partition, Offset object }
	if err := json.Unmarshal(list, &items); err != nil {
		return nil, errors.New("its offsets are not a list of partitions and offsets; " + forms)
	}
	var entries []entry
	for _, item := range items {
		if item.Offset != nil {
			entries = append(entries, entry{label: labelOf(item.Partition.canonical()), value: item.Offset})
		}
	}
	return entries, nil
}

func readLines(text []byte) ([]entry, error) {
	var entries []entry
	places := map[string]int{}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		line = bytes.TrimSpace(line)
		if len(line) == 0 || consumerSummary.Match(line) {
			continue
		}
		key, value, ok := readLine(line)
		if !ok {
			// Passing over it could mean going on from an older offset, and repeating changes.
			return nil, fmt.Errorf("line %d cannot be read: %s", number, forms)
		}
		if _, seen := places[key]; !seen {
			places[key], entries = len(entries), append(entries, entry{label: labelOf(key)})
		}
		entries[places[key]].value = value
	}
	return slices.DeleteFunc(entries, func(e entry) bool { return e.value == nil }), nil
}

// readLine takes any white space between key and value, because a terminal copies a tab as spaces.
func readLine(line []byte) (key string, value object, ok bool) {
	decoder := json.NewDecoder(bytes.NewReader(line))
	var parts []json.RawMessage
	var connector string
	var partition object
	ok = decoder.Decode(&parts) == nil && len(parts) == 2 &&
		json.Unmarshal(parts[0], &connector) == nil && json.Unmarshal(parts[1], &partition) == nil &&
		json.Unmarshal(line[decoder.InputOffset():], &value) == nil
	return fmt.Sprintf("%q %s", connector, partition.canonical()), value, ok
}

// canonical has one spelling for members in any order.
func (o object) canonical() string {
	text, _ := json.Marshal(o) // its members were JSON when they were read
	return string(text)
}

// credentials matches the user and password of a URL, which old releases kept in a partition.
var credentials = regexp.MustCompile(`://[^"]*@`)

func labelOf(key string) string {
	return fmt.Sprintf("%.200s", credentials.ReplaceAllString(key, "://"))
}
