package scenarios

import (
	"encoding/json"
	"fmt"
)

// wantCounts checks the numbers in `status --json` of a stream with one target, which must be the same for both.
func (e *env) wantCounts(target string, applied, copied, parked int64) {
	e.t.Helper()
	type counts struct{ Applied, Copied, Parked int64 }
	want := counts{applied, copied, parked}
	e.wantStored(fmt.Sprintf("the counts %+v", want), func() error {
		out, err := e.command("status", "--json").Output()
		e.must(err)
		var reply struct {
			Streams []struct {
				counts
				Targets []struct {
					Name string
					counts
				}
			}
		}
		e.must(json.Unmarshal(out, &reply))
		if s := reply.Streams[0]; s.counts != want || len(s.Targets) != 1 || s.Targets[0].Name != target || s.Targets[0].counts != want {
			return fmt.Errorf("the status is %s", out)
		}
		return nil
	})
}
