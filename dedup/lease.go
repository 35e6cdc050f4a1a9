package dedup

import "errors"

// Epoch numbers the holders of a stream's lease. Taking the lease raises it, and the new holder
// stamps it on every lane before it reads them. The lease only keeps processes from competing:
// the stamp is what keeps a deposed holder from writing, whatever its clock says.
type Epoch int64

// ErrDeposed says that the lease has passed to another process. The caller can write nothing more.
var ErrDeposed = errors.New("the lease has passed to another process")

// HeldError says that a lease cannot be taken because its holder is alive.
type HeldError struct {
	// Owner names the holder.
	Owner string
}

func (e *HeldError) Error() string { return "the lease is held by " + e.Owner }

// Admit returns nil if the holder of epoch e may write a lane that carries stamp, and otherwise
// ErrDeposed or ErrRewound.
func (e Epoch) Admit(stamp Epoch) error {
	switch {
	case stamp > e:
		return ErrDeposed
	case stamp < e:
		return ErrRewound
	}
	return nil
}
