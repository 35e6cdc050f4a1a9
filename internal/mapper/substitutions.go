package mapper

import "slices"

// Substitutions counts what was written in place of something that a document holds. The zero value counts nothing.
type Substitutions struct {
	// Characters counts the characters that became U+FFFD, because Postgres cannot store them.
	Characters int
	// Nulls has an entry for each column in which a value became NULL under OnInvalidNull.
	Nulls []Nulled
}

// Nulled counts the invalid values of one column.
type Nulled struct {
	// Column describes the column for a message.
	Column string
	// Reason says why the first of the values is invalid. It holds nothing from the document.
	Reason error
	Count  int
}

// Any reports whether anything has been counted.
func (s Substitutions) Any() bool { return s.Characters > 0 || len(s.Nulls) > 0 }

// AddNull counts one value that became NULL.
func (s *Substitutions) AddNull(column string, reason error) { s.addNulls(Nulled{column, reason, 1}) }

// Add adds the counts of other, with which s then shares no memory.
func (s *Substitutions) Add(other Substitutions) {
	s.Characters += other.Characters
	for _, n := range other.Nulls {
		s.addNulls(n)
	}
}

func (s *Substitutions) addNulls(n Nulled) {
	at := slices.IndexFunc(s.Nulls, func(known Nulled) bool { return known.Column == n.Column })
	if at < 0 {
		s.Nulls = append(s.Nulls, n)
		return
	}
	s.Nulls[at].Count += n.Count
}
