package mapper

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"time"
)

// This file reads strings by a strftime layout. The Go libraries for that accept too much: they turn February 30 into a
// day in March, or ignore a wrong weekday and drop digits as time.Parse does.

// timePart is what a directive of a layout reads.
type timePart int

const (
	partYear timePart = iota
	partMonth
	partDay
	partDayOfYear
	partWeekday
	partHour
	partHalfOfDay
	partMinute
	partSecond
	partFraction
	partOffset
	timeParts // the number of parts
)

// directive describes one of the letters that may follow a % in a layout.
type directive struct {
	part timePart
	// A number has up to width digits, and lies between least and most. If spacePadded is set, a space may replace a
	// leading zero.
	width, least, most int
	spacePadded        bool
	// A name is one of names, in any letter case. The first one stands for least.
	names []string
}

var (
	monthNames   = strings.Fields("January February March April May June July August September October November December")
	weekdayNames = strings.Fields("Sunday Monday Tuesday Wednesday Thursday Friday Saturday")

	directives = map[byte]directive{
		'Y': {part: partYear, width: 4, most: 9999},
		'm': {part: partMonth, width: 2, least: 1, most: 12},
		'B': {part: partMonth, least: 1, names: monthNames},
		'b': {part: partMonth, least: 1, names: shortNames(monthNames)},
		'd': {part: partDay, width: 2, least: 1, most: 31},
		'e': {part: partDay, width: 2, least: 1, most: 31, spacePadded: true},
		'j': {part: partDayOfYear, width: 3, least: 1, most: 366},
		'A': {part: partWeekday, names: weekdayNames},
		'a': {part: partWeekday, names: shortNames(weekdayNames)},
		'H': {part: partHour, width: 2, most: 23},
		'k': {part: partHour, width: 2, most: 23, spacePadded: true},
		'I': {part: partHour, width: 2, least: 1, most: 12},
		'l': {part: partHour, width: 2, least: 1, most: 12, spacePadded: true},
		'p': {part: partHalfOfDay, names: []string{"AM", "PM"}},
		'M': {part: partMinute, width: 2, most: 59},
		'S': {part: partSecond, width: 2, most: 59},
		'f': {part: partFraction},
		'z': {part: partOffset},
	}

	// shorthands spells out the directives that stand for others. It keeps %%, so that the T of %%T is not taken for one.
	shorthands = strings.NewReplacer("%%", "%%", "%F", "%Y-%m-%d", "%T", "%H:%M:%S", "%R", "%H:%M", "%r", "%I:%M:%S %p",
		"%h", "%b", "%P", "%p", "%L", "%f", "%N", "%f", "%:z", "%z", "%n", "\n", "%t", "\t", "%-", "%")

	// ambiguousDirectives says why each of these cannot be read without a guess.
	ambiguousDirectives = map[byte]string{
		'y': "has no century; expected %Y",
		'D': "has no century; expected %m/%d/%Y",
		'Z': "is an abbreviation, which several zones may share; expected %z, or the abbreviation as plain text with zone",
		's': "is a count since 1970; expected unit: s in place of format",
	}
)

func shortNames(names []string) (short []string) {
	for _, name := range names {
		short = append(short, name[:3])
	}
	return short
}

// layout is a compiled Column.Format.
type layout struct {
	format   string
	steps    []layoutStep
	has      [timeParts]bool
	mismatch error
}

// layoutStep is either literal text or a directive.
type layoutStep struct {
	literal []byte
	directive
	// fewest is the least number of digits in a number.
	fewest int
}

func (s *layoutStep) startsWithDigit() bool {
	if s.literal != nil {
		return '0' <= s.literal[0] && s.literal[0] <= '9'
	}
	return s.width > 0 || s.part == partFraction
}

// parseLayout compiles a layout. It rejects one that leaves a part of the time open.
func parseLayout(format string) (*layout, error) {
	l := &layout{format: format, mismatch: fmt.Errorf("it is not a valid time in the column's format, %q", format)}
	twelveHours := false
	for rest := shorthands.Replace(format); rest != ""; {
		if rest[0] != '%' || strings.HasPrefix(rest, "%%") {
			l.addLiteral(rest[0])
			rest = strings.TrimPrefix(rest, "%")[1:] // This skips both bytes of %%, or else one byte.
			continue
		}
		d, err := leadingDirective(rest)
		if err != nil {
			return nil, err
		}
		if l.has[d.part] {
			return nil, fmt.Errorf("%s repeats an earlier part of the format; expected each part once", rest[:2])
		}
		l.has[d.part] = true
		l.steps = append(l.steps, layoutStep{directive: d, fewest: 1})
		twelveHours = twelveHours || d.part == partHour && d.most == 12
		rest = rest[2:]
	}
	// A number may lack its leading zero, unless it touches other digits: 2026111 could be in January or in November.
	for i := range l.steps {
		step := &l.steps[i]
		touchesDigits := i > 0 && l.steps[i-1].endsWithDigit() || i+1 < len(l.steps) && l.steps[i+1].startsWithDigit()
		if touchesDigits || step.part == partYear {
			step.fewest = step.width
		}
	}
	return l, l.checkParts(twelveHours)
}

func (s *layoutStep) endsWithDigit() bool {
	if s.literal != nil {
		last := s.literal[len(s.literal)-1]
		return '0' <= last && last <= '9'
	}
	return s.names == nil
}

func (l *layout) addLiteral(c byte) {
	if len(l.steps) == 0 || l.steps[len(l.steps)-1].literal == nil {
		l.steps = append(l.steps, layoutStep{})
	}
	last := &l.steps[len(l.steps)-1]
	last.literal = append(last.literal, c)
}

// leadingDirective returns the directive with which text begins. The first byte of text is a %.
func leadingDirective(text string) (directive, error) {
	if len(text) == 1 {
		return directive{}, errors.New("the format ends with a %; expected %% for a percent sign")
	}
	if reason, ambiguous := ambiguousDirectives[text[1]]; ambiguous {
		return directive{}, fmt.Errorf("%s %s", text[:2], reason)
	}
	d, known := directives[text[1]]
	if !known {
		return d, fmt.Errorf("unknown directive %q; expected one that docs/conversions.md lists, such as %%Y, %%m or %%d", text[:2])
	}
	return d, nil
}

func (l *layout) checkParts(twelveHours bool) error {
	byMonth := l.has[partMonth] && l.has[partDay] && !l.has[partDayOfYear]
	byYear := l.has[partDayOfYear] && !l.has[partMonth] && !l.has[partDay]
	switch {
	case !l.has[partYear] || !byMonth && !byYear:
		return errors.New("the format does not give one day; expected %Y with a month and %d, or %Y with %j")
	case twelveHours != l.has[partHalfOfDay]:
		return errors.New("the format has only one of %I and %p; expected both, or %H")
	case l.has[partMinute] && !l.has[partHour], l.has[partSecond] && !l.has[partMinute], l.has[partFraction] && !l.has[partSecond]:
		return errors.New("the format skips a part of the time; expected %H with %M, %M with %S, and %S with %f")
	}
	return nil
}

// parse reads a string that has exactly this layout.
func (l *layout) parse(text []byte) (t parsedTime, err error) {
	s := scanner{rest: text}
	var parts [timeParts]int
	for i := range l.steps {
		switch step := &l.steps[i]; {
		case step.literal != nil:
			s.literal(step.literal)
		case step.part == partFraction:
			t.setFraction(bytes.TrimRight(s.digits(), "0"), 0)
		case step.part == partOffset:
			t.offset, t.hasZone = s.offset()
		case step.names != nil:
			parts[step.part] = step.least + s.name(step.names)
		default:
			parts[step.part] = step.readNumber(&s)
		}
	}
	day, exists := l.day(&parts)
	if !s.done() || !exists || t.hasZone != l.has[partOffset] {
		return t, l.mismatch
	}
	hour := parts[partHour]
	if l.has[partHalfOfDay] {
		hour = hour%12 + 12*parts[partHalfOfDay]
	}
	t.seconds = day.Unix() - postgresEpoch + int64(hour*3600+parts[partMinute]*60+parts[partSecond])
	return t, nil
}

func (s *layoutStep) readNumber(from *scanner) int {
	fewest, most := s.fewest, s.width
	if s.spacePadded && from.accept(" ") != 0 {
		fewest, most = 1, 1
	}
	n := from.number(fewest, most, s.most+1)
	from.failed = from.failed || n < s.least
	return n
}

// day returns the start of the day that the parts name, and whether the calendar has such a day.
func (l *layout) day(parts *[timeParts]int) (day time.Time, exists bool) {
	// time.Date moves a day that is beyond the end of its month or year into the next one.
	if l.has[partDayOfYear] {
		day = time.Date(parts[partYear], time.January, parts[partDayOfYear], 0, 0, 0, 0, time.UTC)
		exists = day.Year() == parts[partYear]
	} else {
		day = time.Date(parts[partYear], time.Month(parts[partMonth]), parts[partDay], 0, 0, 0, 0, time.UTC)
		exists = day.Day() == parts[partDay]
	}
	return day, exists && (!l.has[partWeekday] || int(day.Weekday()) == parts[partWeekday])
}
