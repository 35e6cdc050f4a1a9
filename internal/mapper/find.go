package mapper

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// missing is the type of the value at a path that leads nowhere.
const missing bson.Type = 0

// maxScanned is how many names are quicker to compare one by one than to look up in a map.
const maxScanned = 16

// found is what a path led to.
type found struct {
	value bson.RawValue
	// ahead counts the steps that were not taken, because value is an array and the next is no index.
	ahead int
}

// finder finds the values at many paths in one pass. It is a tree of their steps, each with a slot.
type finder struct {
	root  node
	slots int // besides the root's, which is 0
}

type node struct {
	step
	slot   int
	inner  []*node
	byName map[string]*node
}

// add returns the slot that find fills for p.
func (f *finder) add(p path) int {
	at := &f.root
	for _, s := range p {
		next := at.byName[s.name]
		if next == nil {
			f.slots++
			next = &node{step: s, slot: f.slots}
			if at.byName == nil {
				at.byName = map[string]*node{}
			}
			at.inner, at.byName[s.name] = append(at.inner, next), next
		}
		at = next
	}
	return at.slot
}

func (f *finder) find(slots []found, v bson.RawValue) error {
	clear(slots[:f.slots+1])
	return f.root.find(slots, v)
}

func (n *node) find(slots []found, v bson.RawValue) error {
	slots[n.slot].value = v
	if len(n.inner) == 0 || !nests(v) {
		return nil
	}
	wanted := len(n.inner)
	if v.Type == bson.TypeArray {
		for _, inner := range n.inner {
			if !inner.index {
				inner.stop(slots, v, 1)
				wanted--
			}
		}
	}
	c := bsonjson.Open(v.Value)
	for wanted > 0 && c.Next() {
		// Of two fields with one name the first counts, as in a MongoDB query.
		if inner := n.next(c.Name); inner != nil && slots[inner.slot].value.Type == missing {
			if err := inner.find(slots, c.Value); err != nil {
				return err
			}
			wanted--
		}
	}
	return c.Err
}

func (n *node) next(name []byte) *node {
	if len(n.inner) > maxScanned {
		return n.byName[string(name)]
	}
	for _, inner := range n.inner {
		if inner.name == string(name) {
			return inner
		}
	}
	return nil
}

// stop gives an array to every path that goes on through it.
func (n *node) stop(slots []found, array bson.RawValue, ahead int) {
	slots[n.slot] = found{array, ahead}
	for _, inner := range n.inner {
		inner.stop(slots, array, ahead+1)
	}
}

// follow is find for one path.
func follow(v bson.RawValue, p path) (found, error) {
	for i, s := range p {
		switch {
		case !nests(v):
			return found{}, nil
		case v.Type == bson.TypeArray && !s.index:
			return found{v, len(p) - i}, nil
		}
		c := bsonjson.Open(v.Value)
		for v = (bson.RawValue{}); v.Type == missing && c.Next(); {
			if string(c.Name) == s.name {
				v = c.Value
			}
		}
		if c.Err != nil {
			return found{}, c.Err
		}
	}
	return found{value: v}, nil
}

func nests(v bson.RawValue) bool {
	return v.Type == bson.TypeEmbeddedDocument || v.Type == bson.TypeArray
}

func isNull(v bson.RawValue) bool { return v.Type == missing || v.Type == bson.TypeNull }
