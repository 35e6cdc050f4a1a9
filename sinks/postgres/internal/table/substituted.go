package table

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
)

// nullLogInterval is the least time between two log lines about one column.
const nullLogInterval = time.Minute

// Substituted counts what a mirror has written in place of its documents' values.
type Substituted struct {
	// Characters counts the characters that were written as U+FFFD, and Nulls the invalid values that were written as NULL.
	Characters, Nulls atomic.Int64

	mu      sync.Mutex
	columns map[string]nulledColumn
}

type nulledColumn struct {
	total    int
	loggedAt time.Time
}

// CountSubstitutions records the substitutions in rows that Postgres has accepted, and logs the columns that got a NULL.
func (m *Mirror) CountSubstitutions(log *slog.Logger, s mapper.Substitutions) {
	if s.Characters > 0 {
		m.Substituted.Characters.Add(int64(s.Characters))
	}
	for _, nulled := range s.Nulls {
		total, logIsDue := m.Substituted.addNulls(nulled)
		if logIsDue {
			log.Warn("an invalid value was written as NULL, because its column has on_invalid: null",
				"target", m.Target, "column", nulled.Column, "reason", nulled.Reason.Error(), "total", total)
		}
	}
}

// addNulls returns how many NULLs the column has got in all, and whether it is time to log that.
func (s *Substituted) addNulls(nulled mapper.Nulled) (total int, logIsDue bool) {
	s.Nulls.Add(int64(nulled.Count))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.columns == nil {
		s.columns = map[string]nulledColumn{}
	}
	column := s.columns[nulled.Column]
	column.total += nulled.Count
	logIsDue = time.Since(column.loggedAt) >= nullLogInterval
	if logIsDue {
		column.loggedAt = time.Now()
	}
	s.columns[nulled.Column] = column
	return column.total, logIsDue
}
