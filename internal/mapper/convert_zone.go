package mapper

import (
	"errors"
	"fmt"
	"regexp"
	"time"
	_ "time/tzdata" // Zones must also work on a machine without zone files, such as a scratch container.
)

var (
	errSkippedTime  = errors.New("the column's zone skips that local time, because its clocks were put forward")
	errRepeatedTime = errors.New("the column's zone has that local time twice, because its clocks were put back")
)

// zoneName matches the names of the IANA database. It leaves out the other files that a machine may keep beside them,
// such as localtime and right/UTC, which differ from one machine to the next.
var zoneName = regexp.MustCompile(`^[A-Z][\w+-]*(/[A-Z][\w+-]*)*$`)

// parseZone returns the zone with an IANA name, or with a fixed offset such as +05:30.
func parseZone(name string) (*time.Location, error) {
	const expected = `expected UTC, an IANA name such as Europe/Paris, or an offset such as "+05:30"`
	if name == "Local" {
		return nil, errors.New("the zone Local depends on the machine; " + expected)
	}
	s := scanner{rest: []byte(name)}
	offset, isOffset := s.offset()
	if isOffset && s.done() {
		return time.FixedZone(name, int(offset)), nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil || !zoneName.MatchString(name) {
		return nil, fmt.Errorf("unknown zone %q; %s", name, expected)
	}
	return zone, nil
}

// offsetAt returns a zone's offset from UTC at an instant, which is in seconds since postgresEpoch.
func offsetAt(zone *time.Location, instant int64) int64 {
	_, offset := time.Unix(instant+postgresEpoch, 0).In(zone).Zone()
	return int64(offset)
}

// offsetOfLocalTime returns the offset that a zone has when its clocks show a time, which is in seconds since
// postgresEpoch. time.Date cannot do this, because it picks an offset for a time that has none or two.
//
// An offset is less than a day, and no zone changes its offset twice in two days. So the only candidates are the offsets
// of a day earlier and of a day later.
func offsetOfLocalTime(zone *time.Location, local int64) (int64, error) {
	before, after := offsetAt(zone, local-secondsPerDay), offsetAt(zone, local+secondsPerDay)
	if before == after {
		return before, nil
	}
	occursBefore, occursAfter := offsetAt(zone, local-before) == before, offsetAt(zone, local-after) == after
	switch {
	case occursBefore && occursAfter:
		return 0, errRepeatedTime
	case occursBefore:
		return before, nil
	case occursAfter:
		return after, nil
	}
	return 0, errSkippedTime
}
