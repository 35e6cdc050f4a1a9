package bsonjson

import (
	"strconv"
	"time"
)

// year10000 is the start of the year 10000 in Unix milliseconds. Relaxed Extended JSON writes a date as text only if it
// lies between 1970 and then.
const year10000 = 253402300800000

func (e *encoder) date(dst []byte, ms int64) []byte {
	switch {
	case e.mode == Plain:
		dst = appendMillis(appendSeconds(append(dst, '"'), ms), ms)
		return append(dst, `Z"`...)
	case e.mode == Canonical || ms < 0 || ms >= year10000:
		dst = strconv.AppendInt(append(dst, `{"$date":{"$numberLong":"`...), ms, 10)
		return append(dst, `"}}`...)
	default:
		dst = appendSeconds(append(dst, `{"$date":"`...), ms)
		if ms%1000 != 0 {
			dst = appendMillis(dst, ms)
		}
		return append(dst, `Z"}`...)
	}
}

// appendSeconds appends the UTC date and time, down to the second.
func appendSeconds(dst []byte, ms int64) []byte {
	t := time.UnixMilli(ms).UTC()
	year, month, day := t.Date()
	hour, minute, second := t.Clock()
	switch {
	case year < 0:
		dst = appendExpandedYear(append(dst, '-'), -year)
	case year > 9999:
		dst = appendExpandedYear(append(dst, '+'), year)
	default:
		dst = appendTwoDigits(appendTwoDigits(dst, year/100), year%100)
	}
	dst = appendTwoDigits(append(dst, '-'), int(month))
	dst = appendTwoDigits(append(dst, '-'), day)
	dst = appendTwoDigits(append(dst, 'T'), hour)
	dst = appendTwoDigits(append(dst, ':'), minute)
	return appendTwoDigits(append(dst, ':'), second)
}

// appendExpandedYear pads to six digits. The most distant dates need nine.
func appendExpandedYear(dst []byte, year int) []byte {
	for place := 100000; place > year; place /= 10 {
		dst = append(dst, '0')
	}
	return strconv.AppendInt(dst, int64(year), 10)
}

func appendMillis(dst []byte, ms int64) []byte {
	n := int(ms%1000+1000) % 1000
	return appendTwoDigits(append(dst, '.', byte('0'+n/100)), n%100)
}

func appendTwoDigits(dst []byte, n int) []byte {
	return append(dst, byte('0'+n/10), byte('0'+n%10))
}
