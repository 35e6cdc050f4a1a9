package redact

import (
	"fmt"
	"regexp"
	"strings"
)

// This file says why an event is bad, without its _id or any of its values. It works on text, because that is all that a
// parked event has stored. The result consists of fixed phrases, and of the names of columns, constraints and tables
// from the places where tidemark and Postgres write them. It only describes a fault, and decides nothing.

const quotedName = `"(?:[^"\\]|\\.)*"`

var (
	// writtenTable matches the start of a mirror's error, which may follow the name of the event.
	writtenTable = regexp.MustCompile(`(?:^|at \S+ cannot be applied: )write the table ([^:]{1,140}): `)
	// unfitValue matches the mapper's error. The value comes before this part, so the last match is the mapper's own.
	unfitValue = regexp.MustCompile(`(?s)^.* \(([\w -]{1,24})\), which (column ` + quotedName + ` \([\w \[\],()]{1,40}\)` +
		`(?: of ` + quotedName + `)?|the child table ` + quotedName + `|a mask) cannot take: (.*)$`)
	sqlState = regexp.MustCompile(`\(SQLSTATE ([0-9A-Z]{5})\)`)
	// nullColumn and constraintName match the start of Postgres's own messages, in English.
	nullColumn     = regexp.MustCompile(`ERROR: null value in column ("[^"]{1,63}")`)
	constraintName = regexp.MustCompile(`ERROR: [^:]{1,200} violates [a-z ]+ constraint ("[^"]{1,63}")`)
)

// valueFaults are the beginnings of the mapper's reasons that say more than the value's type does.
var valueFaults = []string{
	"it is out of range", "it would be rounded", "it is not a whole number", "it is not a number", "it is not an array",
	"it is too long", "it has no time zone", "it is not a valid ISO 8601 string", "it is not a valid time",
	"it is finer than a microsecond", "it is neither true nor false", "a number does not say what it counts",
}

// rejections describes Postgres's codes, and their classes.
var rejections = map[string]string{
	"23502": "a column that is not null has no value",
	"23503": "a row violates a foreign key",
	"23505": "a row violates a unique key",
	"23514": "a row violates a check, or fits no partition",
	"23P01": "a row violates an exclusion constraint",
	"22001": "a value is too long for its column",
	"22003": "a number is out of range",
	"22012": "there is a division by zero",
	"42501": "a row-level security policy refuses a row",
	"22":    "a value is not valid for its type",
	"23":    "a row violates a constraint",
	"54":    "a row exceeds a limit of Postgres",
	"P0":    "a trigger or a function raises an error",
}

// otherFaults pairs a phrase of an error with its description. The first that occurs is used.
var otherFaults = [][2]string{
	{"it waits behind an earlier", "it waits behind an earlier parked event"},
	{"it was parked before", "it was parked before its table was rebuilt or masked"},
	{"cannot be decoded as", "the document cannot be decoded into the projector's type"},
	{"its rows take more than", "the document's rows are too large"},
	{"max.message.bytes", "its record is too large for its topic"},
	{"Message Size Too Large", "its record is too large for its topic"},
	{"its record has no key", "its record has no key, and its topic is compacted"},
	{"it chooses a partition beyond", "it chooses a partition that its topic lacks"},
	{"the events of a log must stay", "it changes an event of an event log"},
	{"is missing, null or an array", "its key is missing, null or an array"},
	{"is missing, or is not a whole number", "its sequence is missing, or is not a whole number"},
	{"id: document_key", "its _id may be on several shards, or its document key is missing"},
}

// BadEvent describes the kind of fault in the message of a bad event. It returns "" for a kind that it does not know.
func BadEvent(message string) string {
	if found := unfitValue.FindStringSubmatch(message); found != nil {
		description := fmt.Sprintf("%s cannot take a value of type %s", found[2], found[1])
		for _, fault := range valueFaults {
			if strings.HasPrefix(found[3], fault) {
				return description + ", because " + fault
			}
		}
		return description
	}
	if codes := sqlState.FindAllStringSubmatch(message, -1); codes != nil {
		return describeRejection(message, codes[len(codes)-1][1])
	}
	for _, fault := range otherFaults {
		if strings.Contains(message, fault[0]) {
			return fault[1]
		}
	}
	return ""
}

func describeRejection(message, code string) string {
	description := "Postgres rejects a row"
	for _, key := range []string{code[:2], code} {
		if known, ok := rejections[key]; ok {
			description = known
		}
	}
	column, constraint := nullColumn.FindStringSubmatch(message), constraintName.FindStringSubmatch(message)
	switch {
	case code == "23502" && column != nil:
		description = "column " + column[1] + " is not null, and has no value"
	case code[:2] == "23" && constraint != nil:
		description += ", " + constraint[1]
	}
	return description + " (SQLSTATE " + code + ")"
}

// tableOf returns the table that a mirror's error names, or "".
func tableOf(message string) string {
	if found := writtenTable.FindStringSubmatch(message); found != nil {
		return found[1]
	}
	return ""
}
