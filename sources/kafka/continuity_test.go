package kafka_test

import (
	"bytes"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// A cluster that is restored as a whole uses its leader epochs again. The checkpoint here is of the records that it lost.
func (s *fixture) noticesAnotherRecordUnderTheSameEpoch() {
	s.create(s.topic(), 1, nil)
	c, f := s.client(), s.newStream()
	kept, lost, later := time.Now().Add(-3*time.Hour), time.Now().Add(-2*time.Hour), time.Now().Add(-time.Hour)
	s.recordTime = kept
	s.produce(c, "insert 1")
	s.recordTime = later
	s.produce(c, "insert 2", "insert 3")
	f.want("insert 1, insert 2, insert 3")
	f.mark.Notes = bytes.Replace(f.mark.Notes, fmt.Append(nil, `"stamp":`, later.UnixMilli()), fmt.Append(nil, `"stamp":`, lost.UnixMilli()), 1)

	_, err := f.next()
	s.wantCause(err, recovery.SourceChanged, "cut back to offset 1, and the stream had read it up to 3")
	f.skip(recovery.SourceChanged, "goes back to offset 1")
	f.want("insert 2, insert 3")
}
