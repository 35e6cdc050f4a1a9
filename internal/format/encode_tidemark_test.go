package format

import (
	"testing"
	"time"
)

func TestTimeHasThreeDecimals(t *testing.T) {
	for _, at := range []time.Time{
		{}, time.UnixMilli(0), time.UnixMilli(-1), time.UnixMilli(1767323045007), time.Unix(1767323045, 999999999),
		time.UnixMilli(1767323045670).In(time.FixedZone("", 3600)), time.UnixMilli(1 << 50), time.UnixMilli(-1 << 50),
	} {
		if got, want := string(appendMillisecondTime(nil, at)), at.UTC().Format("2006-01-02T15:04:05.000Z"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
