package bsonjson

import "go.mongodb.org/mongo-driver/v2/bson"

// maxSortedFields is the most fields that sortedDocument sorts, because its insertion sort takes quadratic time.
const maxSortedFields = 32

// member holds the offsets of a field's type byte, its value and its end in a document.
type member struct{ start, value, end int32 }

func (m member) name(doc []byte) []byte { return doc[m.start+1 : m.value-1] }

// before implements jsonb's order of names: by length, and then by bytes.
func (m member) before(other member, doc []byte) bool {
	if own, others := m.value-m.start, other.value-other.start; own != others {
		return own < others
	}
	return string(m.name(doc)) < string(other.name(doc))
}

// sortedDocument appends a document with its fields in jsonb's order. The sort is stable, because jsonb keeps the last
// of several fields with one name. A document is written unsorted, by elements, if it is wide or malformed, or if a
// name is not plain ASCII, because replacing invalid bytes can make two such names equal.
func (e *encoder) sortedDocument(dst, doc []byte) ([]byte, error) {
	var members [maxSortedFields]member
	n, body := 0, contents(doc)
	for at := 0; at < len(body); n++ {
		end := at + 1
		for end < len(body) && verbatim[body[end]] {
			end++
		}
		size := -1
		if end < len(body) && body[end] == 0 && n < maxSortedFields {
			size = valueSize(bson.Type(body[at]), body[end+1:])
		}
		if size < 0 {
			return e.elements(dst, doc, '{', '}')
		}
		next, i := member{int32(at), int32(end + 1), int32(end + 1 + size)}, n
		for ; i > 0 && next.before(members[i-1], body); i-- {
			members[i] = members[i-1]
		}
		members[i], at = next, int(next.end)
	}
	e.depth++
	if e.depth > MaxDepth {
		return nil, errTooDeep
	}
	dst = append(dst, '{')
	for i, m := range members[:n] {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(append(append(dst, '"'), m.name(body)...), '"', ':')
		var err error
		dst, err = e.value(dst, bson.Type(body[m.start]), body[m.value:m.end])
		if err != nil {
			return nil, err
		}
	}
	e.depth--
	return append(dst, '}'), nil
}
