package configgen

import (
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

var (
	// instantWords end the name of a point in time, whatever comes before them.
	instantWords = strings.Fields("at ts date dates datetime timestamp timestamps epoch unix unixtime utc since until " +
		"expires expiry expiration deadline iat nbf ctime mtime atime createdat updatedat")
	// eventWords name something that happens at a point in time. They need more to say so, since rows_updated is a
	// count. Other words before "time" may give a length of time, which in nanoseconds is soon as large as a date.
	eventWords = strings.Fields("create created creation update updated modify modified modification change changed " +
		"delete deleted insert inserted add added publish published post posted register registered registration " +
		"start started begin end ended finish finished complete completed close closed expire expiry expiration " +
		"login logout seen active used sent received placed paid shipped delivered due event order server unix epoch")
	unitWords = map[string]mapping.Unit{
		"s": mapping.UnitSeconds, "sec": mapping.UnitSeconds, "secs": mapping.UnitSeconds, "seconds": mapping.UnitSeconds,
		"ms": mapping.UnitMilliseconds, "millis": mapping.UnitMilliseconds, "milliseconds": mapping.UnitMilliseconds,
		"us": mapping.UnitMicroseconds, "micros": mapping.UnitMicroseconds, "microseconds": mapping.UnitMicroseconds,
		"ns": mapping.UnitNanoseconds, "nanos": mapping.UnitNanoseconds, "nanoseconds": mapping.UnitNanoseconds,
	}
)

// nameSaysTime reports whether a field's name is that of a point in time, as createdAt, last_seen and expiresMs are. It
// also returns the unit that ends the name, if one does.
func nameSaysTime(name string) (isTime bool, unit mapping.Unit) {
	parts := words(name)
	if n := len(parts); n > 1 && unitWords[parts[n-1]] != "" {
		parts, unit = parts[:n-1], unitWords[parts[n-1]]
	}
	if len(parts) == 0 {
		return false, ""
	}
	last := parts[len(parts)-1]
	switch {
	case slices.Contains(instantWords, last):
		return true, unit
	case len(parts) == 1:
		return slices.Contains([]string{"time", "created", "updated", "modified", "published"}, last), unit
	case last == "time" || last == "on":
		return slices.Contains(eventWords, parts[len(parts)-2]), unit
	}
	return len(parts) == 2 && slices.Contains([]string{"last", "first", "date", "time"}, parts[0]) && slices.Contains(eventWords, last), unit
}
