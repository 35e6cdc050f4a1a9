package table

import (
	"log/slog"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
)

// nullLogInterval is the least time between two log lines about one column.
const nullLogInterval = time.Minute

// nulledColumns remembers when each column's invalid values were last logged.
type nulledColumns struct {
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
		m.Replaced.Add(int64(s.Characters))
	}
	for _, nulled := range s.Nulls {
		m.Nulled.Add(int64(nulled.Count))
		total, logIsDue := m.nulledColumns.add(nulled)
		if logIsDue {
			log.Warn("an invalid value was written as NULL, because its column has on_invalid: null",
				"target", m.Target, "column", nulled.Column, "reason", nulled.Reason.Error(), "total", total)
		}
	}
}

// add returns how many NULLs the column has got in all, and whether it is time to log that.
func (s *nulledColumns) add(nulled mapper.Nulled) (total int, logIsDue bool) {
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
