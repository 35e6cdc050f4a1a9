package viewquery

import (
	"context"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
)

// The catalog records no dependency on a built-in function, so the functions are read from the stored form of the query.
// That form escapes the spaces in names and holds constants as numbers, so nothing that a user writes can match.
const (
	selectStoredQuery = `select ev_action::text from pg_rewrite where ev_class = '` + probe + `'::regclass`

	selectFunctions = `
select p.proname::text, p.pronargs::integer, p.provolatile::text, p.prokind = 'a', p.proretset,
       p.pronamespace = 'pg_catalog'::regnamespace, l.lanname = 'c'
from pg_proc p join pg_language l on l.oid = p.prolang
where p.oid in (select m[1]::oid from regexp_matches((` + selectStoredQuery + `), ' :(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)', 'g') m)
order by 1`
)

type function struct {
	Name                           string
	Arguments                      int
	Volatility                     string
	Aggregate, ReturnsSet, BuiltIn bool
	WrittenInC                     bool
}

// readsState matches the built-in stable functions that read the clock, the session or the catalog. The other ones depend
// only on settings, which a plan fixes.
var readsState = regexp.MustCompile(
	`^(now|version|session_user|system_user|getpgusername|format_type|row_security_active|mxid_age)$|` +
		`^(current_|pg_|has_|txid_|to_reg|inet_client_|inet_server_)|^(statement|transaction)_timestamp$|_description$|_to_xml`)

func (f function) deterministic() bool {
	switch {
	case f.Volatility != "s":
		return f.Volatility == "i"
	case !f.BuiltIn:
		return f.WrittenInC // An extension's function, such as unaccent. One in SQL may read tables.
	case f.Name == "age":
		return f.Arguments == 2
	}
	return !readsState.MatchString(f.Name)
}

const remedyClock = "Keep the time or value in a column of the view, and compare it in the query that reads the view"

// changingConstructs are found in the stored form of the query.
var changingConstructs = []struct {
	pattern      *regexp.Regexp
	name, remedy string
}{
	{regexp.MustCompile(`\{SQLVALUEFUNCTION :`), "current_date, current_timestamp, current_user or the like", remedyClock},
	{regexp.MustCompile(`\{TABLESAMPLECLAUSE :`), "tablesample", "Choose the rows by a hash of their id"},
	{regexp.MustCompile(` :hasForUpdate true`), "for update or for share", "Remove the locking clause"},
	{regexp.MustCompile(` :varattno -`), "a system column, such as ctid or xmin", "Use the table's own columns"},
}

func notDeterministic(construct, remedy string) error {
	return &viewplan.RefusalError{
		Reason: "the query uses " + construct + ", so its result can change while its tables do not",
		Remedy: remedy,
	}
}

// readFunctions notes the kinds of the functions that the query calls, and refuses a query that is not deterministic.
func (d *Description) readFunctions(ctx context.Context, conn *pgx.Conn) error {
	var stored string
	if err := conn.QueryRow(ctx, selectStoredQuery, pgx.QueryExecModeExec).Scan(&stored); err != nil {
		return err
	}
	for _, construct := range changingConstructs {
		if construct.pattern.MatchString(stored) {
			return notDeterministic(construct.name, construct.remedy)
		}
	}
	rows, _ := conn.Query(ctx, selectFunctions, pgx.QueryExecModeExec) // CollectRows returns the error.
	functions, err := pgx.CollectRows(rows, pgx.RowToStructByPos[function])
	if err != nil {
		return err
	}
	d.Aggregates, d.SetFunctions = map[string]bool{}, map[string]bool{}
	for _, f := range functions {
		switch {
		case !f.deterministic() && f.BuiltIn:
			return notDeterministic(f.Name+"()", remedyClock)
		case !f.deterministic():
			return notDeterministic(f.Name+"()", "If the function depends only on its arguments, declare it immutable. Otherwise write its SQL into the query")
		case f.Aggregate:
			d.Aggregates[f.Name] = true
		case f.ReturnsSet:
			d.SetFunctions[f.Name] = true
		}
	}
	return nil
}

var timeLiteral = regexp.MustCompile(`(?i)'\s*(now|today|tomorrow|yesterday)\b[\d:. ]*'`)

// checkTimeLiterals refuses a literal such as 'today'::date. Postgres has replaced it with the current time in the query that
// it prints, while the same word as text is still there.
func checkTimeLiterals(written, printed string) error {
	for _, literal := range timeLiteral.FindAllString(withoutComments(written), -1) {
		if !strings.Contains(printed, literal) {
			return notDeterministic(literal+" as a time", remedyClock)
		}
	}
	return nil
}

var literalOrComment = regexp.MustCompile(`'[^']*'|--[^\n]*|(?s:/\*.*?\*/)`)

func withoutComments(sql string) string {
	return literalOrComment.ReplaceAllStringFunc(sql, func(match string) string {
		if match[0] == '\'' {
			return match
		}
		return " "
	})
}
