package mongoledger

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// StreamsUnder implements pipeline.Lister.
func (l *Ledger) StreamsUnder(ctx context.Context, name string) (names []string, err error) {
	under := bson.M{"_id": bson.M{"$gte": name + "/", "$lt": name + "0"}} // 0 is the character after the slash
	err = l.streams.Distinct(ctx, "_id", under).Decode(&names)
	return names, fault(err)
}

// Forget implements pipeline.Forgetter. The stream's document stays, because it has the epoch. The documents of its event
// logs' numbers stay too, but no longer count, since the next Fence begins another generation.
func (l *lease) Forget(ctx context.Context) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	fence, lanes, _ := l.snapshot()
	if fence == "" {
		return l.explainConflict(ctx)
	}
	defer l.invalidate()
	return mustSet(ctx, l, fence, "lanes", lanes, bson.M{
		"$set":   bson.M{"lanes": bson.A{}},
		"$unset": bson.M{"gaps": "", "request": "", "parked": "", "logs": ""},
	})
}
