// Package viewtest holds the tests that compare views with Postgres's own answer to their queries. It exports nothing.
// The tests give the real sink scripted events, so they need no MongoDB. They run without the race detector, under which
// the SQL parser is very slow.
//
// TestDrawnViewsEqualTheirQueries draws queries and changes from as many seeds as TIDEMARK_VIEW_DRAWS says. With
// TIDEMARK_VIEW_SEED it begins at that one, and by default draws no other. A failure repeats with its seed:
//
//	TIDEMARK_VIEW_SEED=17 go test -run TestDrawnViews ./sinks/postgres/internal/viewtest
package viewtest
