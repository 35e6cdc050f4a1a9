package bsonjson

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func BenchmarkOrder(b *testing.B) {
	item := doc("sku", "SKU-004217", "qty", int32(2), "price", dec("19.90"))
	order := bson.Raw(raw(doc(
		"_id", someID, "customer", int64(482113), "status", "paid", "total", 59.7, "gift", false,
		"placed", bson.DateTime(1767323045678), "items", bson.A{item, item, item},
		"address", doc("street", "12 Rue de l'Église", "city", "Besançon", "zip", "25000"),
		"note", "Leave the parcel with the neighbour if nobody answers the door.",
	)).Value)
	dst := make([]byte, 0, 4096)
	run := func(name string, encode func() error) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(order)))
			b.ReportAllocs()
			for b.Loop() {
				if err := encode(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	for mode, name := range []string{Plain: "plain", Relaxed: "relaxed", Canonical: "canonical"} {
		run(name, func() error {
			_, _, err := AppendDocument(dst, order, Mode(mode))
			return err
		})
	}
	run("MarshalExtJSON", func() error {
		_, err := bson.MarshalExtJSON(order, false, false)
		return err
	})
}

func BenchmarkKey(b *testing.B) {
	dst := make([]byte, 0, MaxKeySize)
	for _, id := range []bson.RawValue{raw(someID), raw(int64(482113)), raw("alice@example.com")} {
		b.Run(id.Type.String(), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := AppendKey(dst, id); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
