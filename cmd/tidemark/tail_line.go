package main

import (
	"bytes"
	"encoding/json"
	"time"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// tailLine is one line of tail's output. docs/inspecting.md describes its fields.
type tailLine struct {
	Stream     string                       `json:"stream"`
	Target     string                       `json:"target"`
	Op         pipeline.Op                  `json:"op"`
	Time       time.Time                    `json:"time"`
	Database   string                       `json:"database"`
	Collection string                       `json:"collection,omitempty"`
	To         string                       `json:"to,omitempty"`
	Origin     string                       `json:"origin,omitempty"`
	ID         *string                      `json:"id,omitempty"`
	Row        json.RawMessage              `json:"row,omitempty"`
	Children   map[string][]json.RawMessage `json:"children,omitempty"`
	Records    []tailRecord                 `json:"records,omitempty"`
	Problem    string                       `json:"problem,omitempty"`
	Note       string                       `json:"note,omitempty"`
}

type tailRecord struct {
	Topic   string                 `json:"topic"`
	Key     recordBytes            `json:"key"`
	Headers map[string]recordBytes `json:"headers"`
	Value   recordBytes            `json:"value"`
	Avro    bool                   `json:"avro,omitempty"`
}

func newTailLine(p pipeline.Preview) tailLine {
	line := tailLine{
		Stream: p.Stream, Target: p.Target, Op: p.Op, Time: p.Time.UTC(), Database: p.Namespace.Database, Collection: p.Namespace.Collection,
		Origin: p.Origin, Row: p.Row, Children: p.Children, Problem: p.Problem, Note: p.Note,
	}
	if p.Op.OnDocument() {
		line.ID = &p.Key // the empty string is an _id too
	}
	if p.Op == pipeline.OpRename {
		line.To = p.To.String()
	}
	for _, r := range p.Records {
		record := tailRecord{Topic: r.Topic, Key: r.Key, Headers: map[string]recordBytes{}, Value: r.Value, Avro: r.Avro}
		for _, h := range r.Headers {
			record.Headers[h.Key] = h.Value
		}
		line.Records = append(line.Records, record)
	}
	return line
}

// recordBytes is a record's key or value, or the value of a header.
type recordBytes []byte

// MarshalJSON returns a JSON object as it is, so that tools can look into it. Other text becomes a string, and anything else
// an object with its bytes in base64.
func (b recordBytes) MarshalJSON() ([]byte, error) {
	switch {
	case b == nil:
		return []byte("null"), nil
	case !utf8.Valid(b):
		return json.Marshal(map[string][]byte{"base64": b})
	case bytes.HasPrefix(b, []byte("{")) && json.Valid(b):
		return b, nil
	}
	return json.Marshal(string(b))
}
