package plan

import "time"

// Pause says that an operator has paused the stream. No holder may write while a plan has one.
type Pause struct {
	At time.Time `json:"at"`
	// Format is the format that the plan has without its pause. Encode sets it, and Decode restores it, so that a
	// stream that has been resumed is readable by the same releases as before.
	Format int `json:"format"`
}
