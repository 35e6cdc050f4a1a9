// Package bisect finds the bad items of a batch that a destination has rejected as a whole. It does no I/O: the
// caller supplies a function that tries a part of the batch.
//
// Which search fits depends on what a trial leaves behind:
//
//	First            Every trial is rolled back, and only the first bad item is wanted.
//	Search.Run       A trial that passes is kept, and one that is rejected leaves nothing, as in a savepoint.
//	Search.OneByOne  A trial that is rejected may still have taken effect in part, as a call to a publisher may.
package bisect

import (
	"slices"
	"sync/atomic"
)

const (
	// MinBlock is the size of the smallest block into which Run divides a large batch. A rejection wastes about one
	// block's work.
	MinBlock = 256
	// maxBlocks bounds the blocks of a batch. In Postgres each is a subtransaction, and it tracks only 64 cheaply.
	maxBlocks = 40
	// maxGuesses is how many items Guess may remove from a block before the block is bisected.
	maxGuesses = 4
	// recentItems is for how many items a rejection counts as recent.
	recentItems = 10_000
)

// Try tries to write some items. It returns a rejection if the destination rejects one of them, and an err for any
// other failure, which ends the search. It never returns both.
type Try[T any] func(items []T) (rejection, err error)

// First returns the index of the first bad item, which ends the shortest prefix that is rejected, and that prefix's
// rejection. It tries the whole batch first. It returns -1 if that passes, or if the destination has changed its answer
// during the search, which could otherwise blame a good item. try must undo every trial.
func First[T any](items []T, try Try[T]) (index int, rejection, err error) {
	good, bad := 0, len(items)+1 // the lengths of the prefixes that are known to pass and to be rejected
	older := 0                   // whichever of the two was not tried last
	for n := len(items); good+1 < bad; n = (good + bad) / 2 {
		rejected, err := try(items[:n])
		switch {
		case err != nil:
			return -1, nil, err
		case rejected != nil:
			bad, rejection, older = n, rejected, good
		default:
			good, older = n, bad
		}
	}
	if rejection == nil {
		return -1, nil, nil
	}
	// If the older answer still holds, it held on both sides of the newer one, so only the item between them explains both.
	if older > 0 {
		rejected, err := try(items[:older])
		if err != nil || (rejected != nil) != (older == bad) {
			return -1, nil, err
		}
	}
	return bad - 1, rejection, nil
}

// Search writes all the good items of a batch, in order, and reports each bad one.
type Search[T any] struct {
	Try Try[T]
	// Reject is called for each bad item. If it returns an error, the search ends with that error.
	Reject func(item T, rejection error) error

	// The other fields are optional, and only Run uses them.

	// Guess returns the index of the item that a rejection seems to be about, or -1. That item goes to Reject without
	// being tried alone, and ahead of its turn, so Guess suits only a caller to whom order does not matter.
	Guess func(items []T, rejection error) int
	// Split returns where to divide rejected items, from 1 to len(items)-1. The default is the middle.
	Split func(items []T) int
	// BlockEnd returns where the next block ends, which should be near size. The default is size.
	BlockEnd func(items []T, size int) int
	// Recent makes Run skip the trial of a whole large batch soon after a rejection.
	Recent *RecentRejections
}

// RecentRejections remembers from batch to batch that an item was rejected not long ago. It affects only speed.
// The zero value is ready, and it is safe for concurrent use.
type RecentRejections struct{ itemsLeft atomic.Int64 }

// Record notes a rejection. Search does not call it, since only the caller knows whether a rejection is final.
func (r *RecentRejections) Record() { r.itemsLeft.Store(recentItems) }

// advance counts n more items, and reports whether the last rejection is still recent.
func (r *RecentRejections) advance(n int) bool { return r != nil && r.itemsLeft.Add(-int64(n)) >= 0 }

// OneByOne tries the whole batch and, if that is rejected, each item alone. So no item is tried more than twice,
// which bounds the duplicates at a destination that cannot undo a rejected trial.
func (s Search[T]) OneByOne(items []T) error {
	rejection, err := s.Try(items)
	if rejection == nil {
		return err
	}
	if len(items) == 1 {
		return s.Reject(items[0], rejection)
	}
	for item := range slices.Chunk(items, 1) {
		if err := s.OneByOne(item); err != nil {
			return err
		}
	}
	return nil
}

// Run tries the whole batch and, if that is rejected, divides it into blocks and bisects each block that is
// rejected. Try must write all of its items or none.
func (s Search[T]) Run(items []T) error {
	size := max(MinBlock, len(items)/maxBlocks)
	recent := s.Recent.advance(len(items))
	if !recent && len(items) > 2*size {
		if rejection, err := s.Try(items); rejection == nil {
			return err
		}
	}
	for len(items) > 0 {
		n := len(items)
		if n > 2*size {
			n = size
			if s.BlockEnd != nil {
				n = s.BlockEnd(items, size)
			}
		}
		if err := s.runBlock(slices.Clip(items[:n])); err != nil {
			return err
		}
		items = items[n:]
	}
	return nil
}

func (s Search[T]) runBlock(items []T) error {
	for guesses := 0; len(items) > 1; guesses++ {
		rejection, err := s.Try(items)
		if rejection == nil {
			return err
		}
		at := -1
		if s.Guess != nil && guesses < maxGuesses {
			at = s.Guess(items, rejection)
		}
		if at < 0 {
			break
		}
		if err := s.Reject(items[at], rejection); err != nil {
			return err
		}
		items = slices.Concat(items[:at], items[at+1:])
	}
	_, err := s.bisect(items, true)
	return err
}

// bisect writes the good items, and reports whether all passed in one trial. If knownBad is set, it saves that
// trial, unless there is only one item.
func (s Search[T]) bisect(items []T, knownBad bool) (passed bool, err error) {
	if !knownBad || len(items) == 1 {
		rejection, err := s.Try(items)
		if rejection == nil {
			return true, err
		}
		if len(items) == 1 {
			return false, s.Reject(items[0], rejection)
		}
	}
	at := len(items) / 2
	if s.Split != nil {
		at = s.Split(items)
	}
	passed, err = s.bisect(items[:at], false)
	if err == nil {
		_, err = s.bisect(items[at:], passed) // if the first part passed, the bad item is in the second
	}
	return false, err
}
