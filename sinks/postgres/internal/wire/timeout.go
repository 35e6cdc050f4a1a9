package wire

const (
	// LiftTimeout lets the transaction's later statements run for any time.
	LiftTimeout = `set local statement_timeout = 0`

	saveTimeout    = `select set_config('tidemark.statement_timeout', current_setting('statement_timeout'), true)`
	restoreTimeout = `select set_config('statement_timeout', current_setting('tidemark.statement_timeout'), true)`

	// AsSessionUser comes before a look at pg_stat_activity. A session that has set a role may not be allowed to see what
	// the other sessions of its own user are doing.
	AsSessionUser = `select set_config('role', 'none', true)`
)

// WithoutTimeout returns the statements that run one statement without statement_timeout.
func WithoutTimeout(st Statement) []Statement {
	return []Statement{SQL(saveTimeout), SQL(LiftTimeout), st, SQL(restoreTimeout)}
}
