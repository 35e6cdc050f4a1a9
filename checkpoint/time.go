package checkpoint

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Time is a cluster time: seconds in the high 32 bits and an increment in the low 32.
// Times compare with < and >, and t+1 is the earliest time after t.
type Time uint64

// NewTime returns the cluster time with the given parts.
func NewTime(seconds, increment uint32) Time {
	return Time(seconds)<<32 | Time(increment)
}

// Seconds returns the seconds since 1970.
func (t Time) Seconds() uint32 { return uint32(t >> 32) }

// Increment returns the ordinal within the second.
func (t Time) Increment() uint32 { return uint32(t) }

// Wall returns the start of t's second, in UTC.
func (t Time) Wall() time.Time { return time.Unix(int64(t.Seconds()), 0).UTC() }

// String returns SECONDS.INCREMENT.
func (t Time) String() string { return fmt.Sprintf("%d.%d", t.Seconds(), t.Increment()) }

// MarshalText returns the form of String.
func (t Time) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText reads the form of String.
func (t *Time) UnmarshalText(text []byte) error {
	left, right, _ := strings.Cut(string(text), ".")
	seconds, errSeconds := strconv.ParseUint(left, 10, 32)
	increment, errIncrement := strconv.ParseUint(right, 10, 32)
	if errSeconds != nil || errIncrement != nil {
		return fmt.Errorf("cluster time %q is not SECONDS.INCREMENT", text)
	}
	*t = NewTime(uint32(seconds), uint32(increment))
	return nil
}
