package damage

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Dropping or detaching a partition is how old rows leave a table that is partitioned by a date or another value. A rebuild
// would find no partition for their documents, or would put them into the default one. So that is not damage, and is only
// reported. A partition that is attached again has missed the changes in between, and that is damage.

const findExisting = `select oid from pg_class where oid = any($1::oid[]) order by oid`

// mayRetire reports whether the table is still the one that was described, and is partitioned by value.
func (in *inspection) mayRetire(now tableState) bool {
	return in.sameCatalog && now.root != 0 && now.root == in.was.Tables[now.relation.Name.String()].Root
}

func (t tableState) hasHeap(oid int64) bool {
	return slices.ContainsFunc(t.heaps, func(h heapState) bool { return h.heap.OID == oid })
}

// retired returns the partitions with rows that the table has lost since it was described.
func (in *inspection) retired(now tableState) (heaps []heapDescription) {
	for _, old := range in.was.Tables[now.relation.Name.String()].Heaps {
		if in.mayRetire(now) && !now.hasHeap(old.OID) && !old.knownEmpty(in.fills) {
			heaps = append(heaps, old)
		}
	}
	return heaps
}

// retirementNotice names the retired partitions, or returns "".
func (in *inspection) retirementNotice(now tableState) string {
	var names []string
	for _, h := range in.retired(now) {
		names = append(names, h.Name)
	}
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("the table %s no longer has the partition %s, whose rows are not copied again", now.relation.Name, strings.Join(names, ", "))
}

// findDetached returns the oids of the partitions, retired now or earlier, that could still be attached again.
func (in *inspection) findDetached(ctx context.Context, now tableState) (detached []int64, err error) {
	if !in.mayRetire(now) {
		return nil, nil
	}
	former := slices.DeleteFunc(slices.Clone(in.was.Tables[now.relation.Name.String()].Detached), now.hasHeap)
	for _, h := range in.retired(now) {
		former = append(former, h.OID)
	}
	if len(former) == 0 {
		return nil, nil
	}
	rows, err := in.session.Query(ctx, findExisting, wire.Bigints(former))
	for _, row := range rows {
		detached = append(detached, wire.Int(row[0]))
	}
	return detached, err
}

// reattached returns the damage of a partition that was retired and is back, or "".
func (in *inspection) reattached(now tableState) string {
	for _, h := range now.heaps {
		if in.mayRetire(now) && slices.Contains(in.was.Tables[now.relation.Name.String()].Detached, h.heap.OID) {
			return fmt.Sprintf("the partition %s was attached again, and has missed the changes since it was detached", h.heap.Name)
		}
	}
	return ""
}
