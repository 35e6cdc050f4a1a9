package offsets

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
)

const expectedForms = "expected an offset's JSON value, the KEY<TAB>VALUE lines of kafka-console-consumer with print.key=true, " +
	"or the reply of GET /connectors/NAME/offsets"

// object is a JSON object whose members are not yet decoded. It is nil for null.
type object map[string]json.RawMessage

// entry is the last offset of one of a connector's partitions.
type entry struct {
	label string
	value object
}

// consumerSummary matches the line that kafka-console-consumer prints when it exits.
var consumerSummary = regexp.MustCompile(`^Processed a total of \d+ messages$`)

func readEntries(text []byte) ([]entry, error) {
	var whole object
	err := json.Unmarshal(text, &whole)
	switch {
	case err != nil && bytes.HasPrefix(text, []byte("{")):
		return nil, fmt.Errorf("the file is not valid JSON (%w); %s", err, expectedForms)
	case err != nil:
		return readLines(text)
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
		return nil, errors.New("its offsets are not a list of partitions and offsets; " + expectedForms)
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
	indexByKey := map[string]int{}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		line = bytes.TrimSpace(line)
		if len(line) == 0 || consumerSummary.Match(line) {
			continue
		}
		key, value, ok := readLine(line)
		if !ok {
			// Skipping the line could make the stream resume from an older offset, and so repeat changes.
			return nil, fmt.Errorf("line %d cannot be read: %s", number, expectedForms)
		}
		if _, seen := indexByKey[key]; !seen {
			indexByKey[key], entries = len(entries), append(entries, entry{label: labelOf(key)})
		}
		entries[indexByKey[key]].value = value
	}
	return slices.DeleteFunc(entries, func(e entry) bool { return e.value == nil }), nil
}

// readLine accepts any white space between the key and the value, because a terminal copies a tab as spaces.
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

// canonical returns the object as JSON with its members sorted, so that equal objects give equal text.
func (o object) canonical() string {
	text, _ := json.Marshal(o) // this cannot fail, because the members were read as JSON
	return string(text)
}

// credentials matches the user and password in a URL, which old versions of the connectors stored in the partition.
var credentials = regexp.MustCompile(`://[^"]*@`)

func labelOf(key string) string {
	return fmt.Sprintf("%.200s", credentials.ReplaceAllString(key, "://"))
}
