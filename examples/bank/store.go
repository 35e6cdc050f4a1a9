package main

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// store appends events to the collection events, and never changes or deletes one.
type store struct{ events *mongo.Collection }

func newStore(db *mongo.Database) store { return store{db.Collection("events")} }

// prepare creates the unique index, which both rejects a stale append and gives a copy its order.
func (s store) prepare(ctx context.Context) error {
	_, err := s.events.Indexes().CreateOne(ctx, mongo.IndexModel{
		Keys:    bson.D{{Key: "aggregateId", Value: 1}, {Key: "version", Value: 1}},
		Options: options.Index().SetUnique(true),
	})
	return err
}

// load returns an account's state, and the version of its last event.
func (s store) load(ctx context.Context, id string) (account Account, version int64, err error) {
	cursor, err := s.events.Find(ctx, bson.M{"aggregateId": id}, options.Find().SetSort(bson.M{"version": 1}))
	if err != nil {
		return account, 0, err
	}
	defer cursor.Close(ctx) //nolint:errcheck // a cursor that is not closed times out
	for err == nil && cursor.Next(ctx) {
		account, err = apply(account, cursor.Current)
		version++
	}
	return account, version, errors.Join(err, cursor.Err())
}

// append adds the event that encode makes, if the account's state allows it. If another writer has taken the version
// meanwhile, the index rejects the insert, and append decides again from the new state.
func (s store) append(ctx context.Context, id, eventType string, encode func(Header) ([]byte, error)) error {
	for {
		account, version, err := s.load(ctx, id)
		if err != nil {
			return err
		}
		if version == 0 && eventType != typeOpened {
			return errors.New("there is no such account")
		}
		event, err := encode(Header{Account: id, Version: version + 1, Type: eventType, At: time.Now()})
		if err != nil {
			return err
		}
		if _, err := apply(account, event); err != nil {
			return err
		}
		_, err = s.events.InsertOne(ctx, bson.Raw(event))
		if !mongo.IsDuplicateKeyError(err) {
			return err
		}
	}
}

func (s store) open(ctx context.Context, id, owner string) error {
	if owner == "" {
		return errors.New("an account needs an owner")
	}
	return s.append(ctx, id, typeOpened, func(h Header) ([]byte, error) { return bson.Marshal(Opened{h, owner}) })
}

// move deposits or withdraws money.
func (s store) move(ctx context.Context, id, eventType string, cents int64) error {
	if cents <= 0 {
		return errors.New("the amount must be above zero")
	}
	return s.append(ctx, id, eventType, func(h Header) ([]byte, error) { return bson.Marshal(Moved{h, cents}) })
}
