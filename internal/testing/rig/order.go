package rig

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Order is a sample document. Without a note it has about 470 bytes of BSON.
type Order struct {
	ID         bson.ObjectID `bson:"_id"`
	Number     int64         `bson:"number"`
	Status     string        `bson:"status"`
	Version    int32         `bson:"version"`
	PlacedAt   time.Time     `bson:"placedAt"`
	Email      string        `bson:"email"`
	Address    Address       `bson:"address"`
	Items      []Item        `bson:"items"`
	TotalCents int64         `bson:"totalCents"`
	WeightKg   float64       `bson:"weightKg"`
	Gift       bool          `bson:"gift"`
	Note       string        `bson:"note,omitempty"`
}

// Address is where an order goes.
type Address struct {
	Street   string `bson:"street"`
	City     string `bson:"city"`
	Postcode string `bson:"postcode"`
}

// Item is a line of an order.
type Item struct {
	SKU      string `bson:"sku"`
	Quantity int32  `bson:"quantity"`
	Cents    int64  `bson:"cents"`
}

// With so many characters, Postgres finds no repeat early in a note and gives up compressing it at once.
const noteCharacters = " !#$%&'()*+,-./0123456789:;<=>?@ABCDEFGHIJKLMNOPQRSTUVWXYZ[]^_abcdefghijklmnopqrstuvwxyz{|}~"

var (
	opening = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)
	cities  = []string{"Lisbon", "Nairobi", "Osaka", "São Paulo", "Zürich"}
)

// OrderID returns the _id of order n. The ids ascend with n, as those of a driver do with time.
func OrderID(n int) bson.ObjectID {
	var id bson.ObjectID
	binary.BigEndian.PutUint32(id[:], uint32(opening.Unix()))
	binary.BigEndian.PutUint64(id[4:], uint64(n))
	return id
}

// NewOrder returns order n, which is the same on every call. Its note is random, so that neither
// server can compress a large order into a small one.
func NewOrder(n, noteBytes int) Order {
	random := rand.New(rand.NewPCG(uint64(n), 0))
	order := Order{
		ID: OrderID(n), Number: int64(n), Status: "placed", Version: 1,
		PlacedAt: opening.Add(time.Duration(n) * 1237 * time.Millisecond),
		Email:    fmt.Sprintf("customer%05d@example.com", random.IntN(100_000)),
		Address: Address{
			Street:   fmt.Sprintf("%d Harbour Road", 1+random.IntN(999)),
			City:     cities[random.IntN(len(cities))],
			Postcode: fmt.Sprintf("%05d", random.IntN(100_000)),
		},
		WeightKg: float64(1+random.IntN(2000)) / 100,
		Gift:     random.IntN(10) == 0,
	}
	for range 2 + random.IntN(4) {
		item := Item{SKU: fmt.Sprintf("SKU-%06d", random.IntN(1_000_000)), Quantity: 1 + random.Int32N(4), Cents: 99 + random.Int64N(9900)}
		order.Items = append(order.Items, item)
		order.TotalCents += int64(item.Quantity) * item.Cents
	}
	note := make([]byte, noteBytes)
	for i := range note {
		note[i] = noteCharacters[random.IntN(len(noteCharacters))]
	}
	order.Note = string(note)
	return order
}

// CustomersOrder is an order with the _id of its customer, for joins.
type CustomersOrder struct {
	Order    `bson:",inline"`
	Customer int `bson:"customer"`
}

// NewCustomersOrder returns order n. The customers, which are numbered from 0, take turns.
func NewCustomersOrder(n, customers int) CustomersOrder {
	return CustomersOrder{Order: NewOrder(n, 0), Customer: n % customers}
}

// SetStatus returns an update that always changes an order, and so always makes one event.
func SetStatus(status string) bson.D {
	return bson.D{
		{Key: "$set", Value: bson.D{{Key: "status", Value: status}}},
		{Key: "$inc", Value: bson.D{{Key: "version", Value: 1}}},
	}
}
