package mongoledger

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const format = 1

// stored is a stream's document. It holds everything that must commit together, so no write needs a
// transaction. A frozen holder would keep a transaction's locks.
type stored struct {
	Format int `bson:"format"`

	Epoch int64  `bson:"epoch"`
	Owner string `bson:"owner"`
	// Token is unique to a lease, and is emptied on release, so that a late renewal cannot revive the lease.
	Token  string `bson:"token"`
	Report string `bson:"report"`
	// Held is not stored. The server computes it from expires_at and its own clock.
	Held bool `bson:"held"`

	// Lanes and Gaps hold JSON.
	Lanes   []string `bson:"lanes"`
	Gaps    []string `bson:"gaps"`
	Request string   `bson:"request"`

	// Parked is keyed by the entries' numbers. LastParked is the highest number ever used.
	Parked     map[string]entry `bson:"parked"`
	LastParked int64            `bson:"last_parked"`
	// CountParked is not stored either.
	CountParked int64 `bson:"count_parked"`
}

// entry is a parked event.
type entry struct {
	Target string    `bson:"target"`
	Event  []byte    `bson:"event"`
	Reason string    `bson:"reason"`
	At     time.Time `bson:"at"`
}

func (e entry) size() int {
	const namesAndTypes = 80
	return len(e.Target) + len(e.Event) + len(e.Reason) + namesAndTypes
}

func (e entry) decode(key string) (pipeline.Parked, error) {
	p := pipeline.Parked{Target: e.Target, Reason: e.Reason, At: e.At.UTC()}
	if _, err := fmt.Sscan(key, &p.Number); err != nil {
		return p, fmt.Errorf("%w: a parked event has the number %q", checkpoint.ErrFormat, key)
	}
	var err error
	p.Event, p.Whole, err = parking.Decode(e.Event)
	return p, err
}

func encodeAll[T any](values []T) ([]string, error) {
	texts := make([]string, len(values))
	for i, value := range values {
		data, err := json.Marshal(value)
		if err != nil {
			return nil, err
		}
		texts[i] = string(data)
	}
	return texts, nil
}

func decodeAll[T any](what string, texts []string) ([]T, error) {
	var values []T
	for _, text := range texts {
		var value T
		if err := json.Unmarshal([]byte(text), &value); err != nil {
			return nil, fmt.Errorf("%w: %s: %w", checkpoint.ErrFormat, what, err)
		}
		values = append(values, value)
	}
	return values, nil
}

func rawJSON(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	return json.RawMessage(text)
}
