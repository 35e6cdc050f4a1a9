package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

var (
	errMissingRecords = errors.New("orders have no record")
	errNotInsert      = errors.New("it is not an insert")
)

// orderTexts holds the order's number for the digest of each text that was found right. Every round has
// the same orders, and parsing them each time would take longer than the peers do.
type orderTexts map[[sha256.Size]byte]int

// identify requires Extended JSON that gives exactly the BSON of an order.
func (known orderTexts) identify(text []byte) (int, error) {
	digest := sha256.Sum256(text)
	if n, ok := known[digest]; ok {
		return n, nil
	}
	var got bson.Raw
	if err := bson.UnmarshalExtJSON(text, false, &got); err != nil {
		return 0, err
	}
	n, ok := got.Lookup("number").AsInt64OK()
	if !ok {
		return 0, errors.New("it has no order's number")
	}
	if want, err := bson.Marshal(rig.NewOrder(int(n), 0)); err != nil {
		return 0, err
	} else if !bytes.Equal(got, want) {
		return 0, fmt.Errorf("it differs from order %d", n)
	}
	known[digest] = int(n)
	return int(n), nil
}

// orderChecker checks a peer's records against the orders from 0 to len(seen)-1.
type orderChecker struct {
	peer  peer
	known orderTexts
	seen  []bool
}

func newOrderTally(p peer, known orderTexts, orders int) orderChecker {
	return orderChecker{p, known, make([]bool, orders)}
}

// add takes a record. A repeat is wrong only from a peer that promises none.
func (t orderChecker) add(_, value []byte) error {
	var n int
	text, err := t.peer.document(value)
	if err == nil {
		n, err = t.known.identify(text)
	}
	switch {
	case err != nil:
		return fmt.Errorf("a record is wrong: %w: %s", err, value)
	case n < 0 || n >= len(t.seen):
		return fmt.Errorf("order %d is not of the backlog", n)
	case t.seen[n] && t.peer.exactlyOnce:
		return fmt.Errorf("order %d is repeated", n)
	}
	t.seen[n] = true
	return nil
}

func (t orderChecker) complete() error {
	missing := 0
	for _, seen := range t.seen {
		if !seen {
			missing++
		}
	}
	if missing > 0 {
		return fmt.Errorf("%d %w", missing, errMissingRecords)
	}
	return nil
}

func debeziumDocument(value []byte) ([]byte, error) {
	var record struct{ Op, After string }
	if err := json.Unmarshal(value, &record); err != nil {
		return nil, err
	}
	if record.Op != "c" {
		return nil, errNotInsert
	}
	return []byte(record.After), nil
}

func mongoKafkaDocument(value []byte) ([]byte, error) {
	var record struct {
		OperationType string
		FullDocument  json.RawMessage
	}
	if err := json.Unmarshal(value, &record); err != nil {
		return nil, err
	}
	if record.OperationType != "insert" {
		return nil, errNotInsert
	}
	return record.FullDocument, nil
}
