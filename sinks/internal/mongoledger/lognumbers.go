package mongoledger

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file stores the numbers of a pipeline.LogKeeper. There are too many for the stream's document, so each has a
// small document of its own in the same collection. A commit still writes only the stream's document: it puts its
// numbers there, and copies them to their own documents afterwards. Fence repeats that, in case a fault came between.
// The copying only ever raises a number, so it does no harm if it is repeated or comes late.

// numbersAtOnce bounds the numbers in one request.
const numbersAtOnce = 10_000

// logNumber is the value of a number. MongoDB compares two of them field by field.
type logNumber struct {
	// Generation is the time at which the number's group was last empty. A number of an earlier one does not count.
	Generation int64 `bson:"generation"`
	Number     int64 `bson:"number"`
}

// numberDocument is a number as its own document has it, and as a commit puts it into the stream's.
type numberDocument struct {
	ID    pipeline.LogKey `bson:"_id"`
	Value logNumber       `bson:"value"`
}

// logState is what the stream's document has about its numbers.
type logState struct {
	// Began is the first generation of every group. Thanks to it, a stream ignores the numbers of an earlier one that
	// had its name. Generations has the later ones, by groupField.
	Began       int64            `bson:"began"`
	Generations map[string]int64 `bson:"generations"`
	// Committed has the numbers of each lane's last commit.
	Committed map[string][]numberDocument `bson:"committed"`
}

// groupField returns a name for a group that an update can use in a path.
func groupField(group string) string {
	sum := sha256.Sum256([]byte(group))
	return hex.EncodeToString(sum[:8])
}

func (a *attempt) generation(group string) int64 {
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	field := groupField(group)
	return max(a.lease.logs.Began, a.lease.logs.Generations[field], a.generations[field])
}

func (a *attempt) numberID(group string, key pipeline.LogKey) pipeline.LogKey {
	return parking.GroupKey(a.lease.bid.Stream+"\x00"+group, key)
}

func (a *attempt) LoadNumbers(ctx context.Context, group string, keys []pipeline.LogKey) (map[pipeline.LogKey]int64, error) {
	ids, values := make([]pipeline.LogKey, len(keys)), map[pipeline.LogKey]logNumber{}
	for i, key := range keys {
		ids[i] = a.numberID(group, key)
	}
	for some := range slices.Chunk(ids, numbersAtOnce) {
		found, err := a.lease.ledger.findNumbers(ctx, some)
		if err != nil {
			return nil, err
		}
		for _, doc := range found {
			values[doc.ID] = doc.Value
		}
	}
	maps.Copy(values, a.logNumbers)
	numbers, generation := map[pipeline.LogKey]int64{}, a.generation(group)
	for i, id := range ids {
		if value, found := values[id]; found && value.Generation == generation {
			numbers[keys[i]] = value.Number
		}
	}
	return numbers, nil
}

func (l *Ledger) findNumbers(ctx context.Context, ids []pipeline.LogKey) (found []numberDocument, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	cursor, err := l.streams.Find(ctx, bson.M{"_id": bson.M{"$in": ids}})
	if err == nil {
		err = cursor.All(ctx, &found)
	}
	return found, fault(err)
}

func (a *attempt) StoreNumbers(_ context.Context, group string, numbers map[pipeline.LogKey]int64) error {
	generation := a.generation(group)
	for key, number := range numbers {
		a.logNumbers[a.numberID(group, key)] = logNumber{Generation: generation, Number: number}
	}
	a.hasChanges = true
	return nil
}

func (a *attempt) ResetLog(_ context.Context, target string) error {
	a.generations[groupField(target)] = max(a.generation(target)+1, time.Now().UnixNano())
	a.hasChanges = true
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	for number, p := range a.lease.parked.entries {
		if p.stored.Target == target {
			a.edits[number] = nil
		}
	}
	return nil
}

// addNumbers adds the attempt's numbers and generations to the fields that its commit sets, and returns the numbers.
// The field for a lane's numbers is emptied by the next commit that has none.
func (a *attempt) addNumbers(set bson.M) (docs []numberDocument) {
	for id, value := range a.logNumbers {
		docs = append(docs, numberDocument{ID: id, Value: value})
	}
	for field, generation := range a.generations {
		set["logs.generations."+field] = generation
	}
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	if lane := strconv.Itoa(a.lane); len(docs) > 0 || len(a.lease.logs.Committed[lane]) > 0 {
		set["logs.committed."+lane] = docs
	}
	return docs
}

// noteCommit records what an attempt has committed. The caller must have locked lease.mu.
func (s *logState) noteCommit(a *attempt, docs []numberDocument) {
	if s.Committed == nil {
		s.Committed = map[string][]numberDocument{}
	}
	if s.Generations == nil {
		s.Generations = map[string]int64{}
	}
	s.Committed[strconv.Itoa(a.lane)] = docs
	maps.Copy(s.Generations, a.generations)
}

// copyNumbers copies committed numbers to their own documents.
func (l *Ledger) copyNumbers(ctx context.Context, docs []numberDocument) error {
	for some := range slices.Chunk(docs, numbersAtOnce) {
		writes := make([]mongo.WriteModel, len(some))
		for i, doc := range some {
			writes[i] = mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": doc.ID}).SetUpdate(bson.M{"$max": bson.M{"value": doc.Value}}).SetUpsert(true)
		}
		if _, err := l.streams.BulkWrite(ctx, writes, options.BulkWrite().SetOrdered(false)); err != nil {
			return fault(err)
		}
	}
	return nil
}
