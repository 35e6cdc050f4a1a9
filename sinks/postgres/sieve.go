package postgres

import (
	"slices"
	"sync/atomic"
)

const (
	// A refusal wastes about a block's work. Each block is a subtransaction, and Postgres keeps track of
	// 64 cheaply.
	leastBlock = 256
	mostBlocks = 40
	// A block loses up to mostSuspects by suspicion before it is searched.
	mostSuspects = 4
	// waryFor is how many items after a refusal are written in blocks from the start.
	waryFor = 10_000
)

// wariness remembers refusals, so that what follows them is written with more care.
type wariness struct {
	// items is how many more are written in blocks from the start. It bears on speed alone.
	items atomic.Int64
	// transaction is one more than the cluster time of the last transaction that came in pieces and that a deferred
	// constraint refused, or zero.
	transaction atomic.Uint64
}

// sieve writes all the items that can be written, in order, and finds those that are refused.
type sieve[T any] struct {
	// try writes all of the items or none.
	try    func(items []T) (refusal, err error)
	refuse func(item T, refusal error) error
	// suspect, where order does not matter, guesses which item a refusal is of, or returns -1. That one is
	// given to refuse without being tried alone.
	suspect func(items []T, refusal error) int
	// cut says where to split items that were refused. Without it they are halved.
	cut func(items []T) int
	// block says how many items to take for a block, if not just size of them.
	block func(items []T, size int) int
	wary  *wariness
}

func (s sieve[T]) sift(items []T) error {
	size := max(leastBlock, len(items)/mostBlocks)
	if s.wary.items.Add(-int64(len(items))) < 0 && len(items) > 2*size {
		if refusal, err := s.try(items); refusal == nil {
			return err
		}
	}
	for len(items) > 0 {
		n := len(items)
		if n > 2*size {
			n = size
			if s.block != nil {
				n = s.block(items, size)
			}
		}
		if err := s.siftBlock(slices.Clip(items[:n])); err != nil {
			return err
		}
		items = items[n:]
	}
	return nil
}

func (s sieve[T]) siftBlock(items []T) error {
	for suspects := 0; len(items) > 1; suspects++ {
		refusal, err := s.try(items)
		if refusal == nil {
			return err
		}
		at := -1
		if s.suspect != nil && suspects < mostSuspects {
			at = s.suspect(items, refusal)
		}
		if at < 0 {
			break
		}
		if err := s.refuse(items[at], refusal); err != nil {
			return err
		}
		items = slices.Concat(items[:at], items[at+1:])
	}
	_, err := s.bisect(items, true)
	return err
}

// bisect reports whether the items went through as they are. Doomed ones are known not to.
func (s sieve[T]) bisect(items []T, doomed bool) (passed bool, err error) {
	if !doomed || len(items) == 1 {
		refusal, err := s.try(items)
		if refusal == nil {
			return true, err
		}
		if len(items) == 1 {
			return false, s.refuse(items[0], refusal)
		}
	}
	at := len(items) / 2
	if s.cut != nil {
		at = s.cut(items)
	}
	passed, err = s.bisect(items[:at], false)
	if err == nil {
		_, err = s.bisect(items[at:], passed)
	}
	return false, err
}
