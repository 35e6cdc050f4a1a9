// Package viewtest holds the tests that compare views with Postgres's own answer to their queries. It exports nothing.
// The tests give the real sink scripted events, so they need no MongoDB. They run without the race detector, under which
// the SQL parser is very slow.
//
// TestDrawnViewsEqualTheirQueries draws queries and changes from the seeds 1 to TIDEMARK_VIEW_DRAWS, or only from
// TIDEMARK_VIEW_SEED. A seed fixes everything, so a failure repeats:
//
//	TIDEMARK_VIEW_SEED=17 go test -run TestDrawnViews ./sinks/postgres/internal/viewtest
package viewtest
