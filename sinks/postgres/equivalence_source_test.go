package postgres_test

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// linkedID names a document of the collection nodes or tasks.
type linkedID struct {
	collection string
	id         int
}

// linkedDoc may refer to a node. Its email is unique in its collection, and its tags are unique in the whole source.
type linkedDoc struct {
	node  int // 0 for none
	email string
	tags  []string
}

// linkedChange has no doc if it is a delete, or an update whose document was gone when it was looked up.
type linkedChange struct {
	linkedID
	op  pipeline.Op
	doc *linkedDoc
	// transaction is shared by the changes of one transaction.
	transaction uint32
}

// linkedSource makes a history in which every change leaves all references and unique values valid. Its ids and
// values are few, so that they often move from one document to another.
type linkedSource struct {
	random       *rand.Rand
	docs         map[linkedID]*linkedDoc
	transactions uint32
	// toDelete is a node that is to be deleted once the documents that refer to it have moved, or zero.
	toDelete int
	// origins says that the events name each document as splitID does.
	origins bool
}

const linkedIDs = 7

func (s *linkedSource) used(is func(linkedID, *linkedDoc) bool) bool {
	for id, doc := range s.docs {
		if is(id, doc) {
			return true
		}
	}
	return false
}

// removal returns the next change towards deleting the node toDelete.
func (s *linkedSource) removal() linkedChange {
	toDelete := linkedID{"nodes", s.toDelete}
	for n := range 2 * linkedIDs {
		id := linkedID{[]string{"nodes", "tasks"}[n%2], 1 + n/2}
		if old := s.docs[id]; old != nil && old.node == s.toDelete && id != toDelete {
			moved := *old
			moved.node = s.random.IntN(linkedIDs + 1)
			if s.docs[linkedID{"nodes", moved.node}] == nil {
				moved.node = 0
			}
			s.docs[id] = &moved
			return linkedChange{id, pipeline.OpUpdate, &moved, s.transactions}
		}
	}
	delete(s.docs, toDelete)
	s.toDelete = 0
	return linkedChange{toDelete, pipeline.OpDelete, nil, s.transactions}
}

// step returns false if the change that it has generated would not be valid.
func (s *linkedSource) step() (linkedChange, bool) {
	if s.toDelete != 0 {
		return s.removal(), true
	}
	id := linkedID{[]string{"nodes", "nodes", "tasks"}[s.random.IntN(3)], 1 + s.random.IntN(linkedIDs)}
	c, old := linkedChange{linkedID: id, op: pipeline.OpInsert, transaction: s.transactions}, s.docs[id]
	if old != nil && s.random.IntN(5) == 0 {
		if id.collection == "nodes" {
			s.toDelete = id.id
			return s.removal(), true
		}
		c.op = pipeline.OpDelete
		delete(s.docs, id)
		return c, true
	}
	var doc linkedDoc
	if old != nil {
		doc, c.op = *old, []pipeline.Op{pipeline.OpUpdate, pipeline.OpUpdate, pipeline.OpUpdate, pipeline.OpReplace}[s.random.IntN(4)]
	}
	if old == nil || s.random.IntN(2) == 0 {
		doc.email = fmt.Sprintf("u%d@example.com", s.random.IntN(linkedIDs+1))
	}
	if old == nil || s.random.IntN(2) == 0 {
		doc.node = s.random.IntN(linkedIDs + 1)
	}
	if id.collection == "nodes" && s.random.IntN(3) == 0 {
		doc.tags = nil
		for _, n := range s.random.Perm(2 * linkedIDs)[:s.random.IntN(4)] {
			doc.tags = append(doc.tags, fmt.Sprint("t", n))
		}
	} else if s.random.IntN(4) == 0 {
		doc.tags = slices.Clone(doc.tags)
		slices.Reverse(doc.tags)
	}
	taken := s.used(func(other linkedID, d *linkedDoc) bool {
		sharesTag := slices.ContainsFunc(d.tags, func(tag string) bool { return slices.Contains(doc.tags, tag) })
		return other != id && (sharesTag || (other.collection == id.collection && d.email == doc.email))
	})
	if taken || (doc.node != 0 && s.docs[linkedID{"nodes", doc.node}] == nil) {
		return c, false
	}
	s.docs[id], c.doc = &doc, &doc
	return c, true
}

// transaction returns the changes of the next transaction. If shuffled, only each document's own changes keep their order,
// so the transaction is valid only as a whole.
func (s *linkedSource) transaction(size int, shuffled bool) (changes []linkedChange) {
	s.transactions++
	for len(changes) < size {
		if c, ok := s.step(); ok {
			changes = append(changes, c)
		}
	}
	if !shuffled {
		return changes
	}
	byDoc := map[linkedID][]linkedChange{}
	for _, c := range changes {
		byDoc[c.linkedID] = append(byDoc[c.linkedID], c)
	}
	s.random.Shuffle(size, func(i, j int) { changes[i], changes[j] = changes[j], changes[i] })
	for i, c := range changes {
		changes[i], byDoc[c.linkedID] = byDoc[c.linkedID][0], byDoc[c.linkedID][1:]
	}
	return changes
}

// events returns the changes as a sink gets them. With lookups, an update has its document as it is now.
func (s *linkedSource) events(changes []linkedChange, lookups bool) (events []pipeline.Event) {
	for _, c := range changes {
		if lookups && c.op == pipeline.OpUpdate {
			c.doc = s.docs[c.linkedID]
		}
		tenant, id := s.splitID(c.id)
		e := remove(id)
		if c.doc != nil {
			fields := []any{"email", c.doc.email, "tags", c.doc.tagArray()}
			if c.doc.node != 0 {
				nodeTenant, node := s.splitID(c.doc.node)
				fields = append(fields, "node", node, "node_tenant", nodeTenant)
			}
			e = insert(id, fields...)
		}
		collection := c.collection
		if s.origins {
			collection += "_" + tenant
		}
		e.Op, e.Match, e.Namespace.Collection, e.ClusterTime = c.op, collection, collection, checkpoint.NewTime(1, c.transaction)
		events = append(events, e)
	}
	return events
}

// splitID returns the tenant and the _id of the document with an id. With origins, the ids 1 and 2 both become the _id 1,
// in two tenants, and so on.
func (s *linkedSource) splitID(id int) (tenant string, withinTenant int) {
	if !s.origins {
		return "", id
	}
	return []string{escapedTenant, "a"}[id%2], (id + 1) / 2
}

func (d *linkedDoc) reference() *int {
	if d.node == 0 {
		return nil
	}
	return &d.node
}

func (d *linkedDoc) tagArray() bson.A {
	tags := bson.A{}
	for _, tag := range d.tags {
		tags = append(tags, tag)
	}
	return tags
}

// rows returns what the tables should hold, in the form of linkedRows.
func (s *linkedSource) rows() (rows []string) {
	for id, doc := range s.docs {
		rows = append(rows, fmt.Sprintf("%s/%d/%d/%s", id.collection, id.id, doc.node, doc.email))
		for position, tag := range doc.tags {
			rows = append(rows, fmt.Sprintf("tags/%d/%d/%s", id.id, position, tag))
		}
	}
	slices.Sort(rows)
	return rows
}
