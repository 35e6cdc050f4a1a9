package postgres

import (
	"encoding/binary"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

const (
	arrayLengthAt = 12 // after the number of dimensions, the flags and the element type
	jsonbVersion  = 1
)

// array builds a one-dimensional array without NULLs in Postgres's binary format.
type array struct {
	data   []byte
	length uint32
}

var arrays = sync.Pool{New: func() any { return new(array) }}

// newBuffer returns an array without its header.
func newBuffer() *array {
	a, _ := arrays.Get().(*array)
	a.data, a.length = a.data[:0], 0
	return a
}

func newArray(elementOID uint32) *array {
	a := newBuffer()
	for _, word := range [...]uint32{1, 0, elementOID, 0, 1} { // the last two are length and lower bound
		a.data = binary.BigEndian.AppendUint32(a.data, word)
	}
	return a
}

func (a *array) addText(text string) {
	a.data = append(binary.BigEndian.AppendUint32(a.data, uint32(len(text))), text...)
	a.length++
}

// addJSONB returns the number of characters that jsonb cannot hold, and that were replaced.
func (a *array) addJSONB(doc bson.Raw, mode bsonjson.Mode) (replaced int, err error) {
	start := len(a.data)
	data, replaced, err := bsonjson.AppendDocument(append(a.data, 0, 0, 0, 0, jsonbVersion), doc, mode)
	if err != nil {
		return 0, err
	}
	binary.BigEndian.PutUint32(data[start:], uint32(len(data)-start-4))
	a.data = data
	a.length++
	return replaced, nil
}

func (a *array) bytes() []byte {
	binary.BigEndian.PutUint32(a.data[arrayLengthAt:], a.length)
	return a.data
}

func (a *array) free() { arrays.Put(a) }
