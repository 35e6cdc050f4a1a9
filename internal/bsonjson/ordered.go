package bsonjson

import "go.mongodb.org/mongo-driver/v2/bson"

// maxOrdered is the most fields that are put in order, which takes time by their square.
const maxOrdered = 32

// member is where a field's type, its value and its end are in a document.
type member struct{ start, value, end int32 }

func (m member) name(doc []byte) []byte { return doc[m.start+1 : m.value-1] }

// before is jsonb's order of names: by length, and then by bytes.
func (m member) before(other member, doc []byte) bool {
	if own, others := m.value-m.start, other.value-other.start; own != others {
		return own < others
	}
	return string(m.name(doc)) < string(other.name(doc))
}

// ordered appends a document with its fields in jsonb's order. Those of one name keep theirs, because
// the last counts. It leaves a wide or malformed document to elements, and also one with a name that
// may be spelt otherwise than it is stored, since two such names can become one.
func (e *encoder) ordered(dst, doc []byte) ([]byte, error) {
	var members [maxOrdered]member
	n, body := 0, contents(doc)
	for at := 0; at < len(body); n++ {
		end := at + 1
		for end < len(body) && verbatim[body[end]] {
			end++
		}
		size := -1
		if end < len(body) && body[end] == 0 && n < maxOrdered {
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
