// Package viewplan describes how a view is kept, as SQL. The package viewcompile makes a Plan from a query, and the sink
// stores it and runs it. So a start with unchanged views needs no SQL parser.
package viewplan

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Format is the version of a stored Plan.
const Format = 1

// SignColumn is the last column of a table of changes. It is 1 for a row that was added, and -1 for one that was removed.
const SignColumn = "tidemark_sign"

// Definition is a view as the user has declared it.
type Definition struct {
	// Name is the view's table, with its schema.
	Name pgx.Identifier
	SQL  string
	// Key lists the columns that the user has declared to identify a row. It may be empty.
	Key []string
	// InputKeys holds the Key of each other view that the query may read, by the view's sanitized Name. It is optional.
	InputKeys map[string][]string
	// Full says that the view is computed whole each time.
	Full bool
	// ID is part of the name of every hidden table, so it must differ between any two plans that exist at one time. It has
	// at most 16 lower-case letters and digits.
	ID string
}

// Compiler makes a view's plan. The connection must be in a transaction in which the tables that the query reads exist.
// A Compiler leaves nothing behind in it. If the query is wrong or cannot be kept, the error is a *RefusalError.
type Compiler func(ctx context.Context, conn *pgx.Conn, view Definition) (*Plan, error)

// RefusalError says why a query cannot be a view, and what to do about it.
type RefusalError struct {
	Reason string
	Remedy string
}

func (r *RefusalError) Error() string { return r.Reason }

// Plan is all that is needed to fill a view and to keep it. Its SQL must run with its Settings. A full view has only the
// fields down to Inputs, and only Table in each of those.
type Plan struct {
	Format int `json:"format"`
	// Query is the user's query as Postgres prints it, with a schema before each name.
	Query string `json:"query"`
	// Fill returns the same rows, from the hidden tables if there are any. Query itself could choose otherwise than they
	// have among equal values, such as 1 and 1.00, and Upkeep would then not find the row to remove.
	Fill    string   `json:"fill"`
	Columns []Column `json:"columns"`
	// Key lists the columns that identify a row, as declared or as the query implies them. It may be empty.
	Key []string `json:"key,omitempty"`
	// Settings holds the values of the settings that a query's result can depend on, such as TimeZone and search_path.
	Settings map[string]string `json:"settings"`
	Inputs   []Input           `json:"inputs"`

	// Hidden lists the tables that hold intermediate results, in the order in which they are filled.
	Hidden []HiddenTable `json:"hidden,omitempty"`
	// Scratch lists the temporary tables that Upkeep needs besides those of the Inputs.
	Scratch []TempTable `json:"scratch,omitempty"`
	// Indexes lists the indexes that Upkeep needs on the view's own table.
	Indexes []Index `json:"indexes,omitempty"`
	// Upkeep is a PL/pgSQL block for a function that returns void. It applies the inputs' changes to the hidden tables and
	// to the view, and empties all its temporary tables. It may run many times in a transaction, but must not run while
	// another transaction can commit a write to an input. It is cheap if nothing has changed.
	Upkeep string `json:"upkeep,omitempty"`
	// UpkeepSettings holds the planner's settings for that function.
	UpkeepSettings map[string]string `json:"upkeep_settings,omitempty"`
	// Method says in a sentence how the view is kept.
	Method string `json:"method,omitempty"`
}

// Column is a column of a table. Type is SQL, and includes the collation if that is not the type's own.
type Column struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// Input is a table that the query reads.
type Input struct {
	// Table has the schema and the name.
	Table pgx.Identifier `json:"table"`
	// Changes must get each row that is added to Table or removed from it, and both for an update. Its columns are some of
	// Table's, and then SignColumn.
	Changes TempTable `json:"changes,omitzero"`
	// Indexes lists the indexes that Upkeep needs on Table. The table may have some of them already.
	Indexes []Index `json:"indexes,omitempty"`
	// WholePass says that a change to Table can make Upkeep compute all or part of the query for every row.
	WholePass bool `json:"whole_pass,omitempty"`
}

// TempTable is a table in pg_temp. It must exist in the session before Upkeep runs, and needs no ON COMMIT clause.
type TempTable struct {
	Name    string   `json:"name"`
	Columns []Column `json:"columns"`
}

// HiddenTable is an ordinary table in the schema tidemark.
type HiddenTable struct {
	Name    string   `json:"name"`
	Columns []Column `json:"columns"`
	// Query returns the rows that the table must hold, from the inputs and the earlier hidden tables.
	Query   string  `json:"query"`
	Indexes []Index `json:"indexes,omitempty"`
}

// Index is an index that is not unique. It has either Columns or an Expression.
type Index struct {
	Columns []string `json:"columns,omitempty"`
	// Expression is SQL over the table's unqualified columns.
	Expression string `json:"expression,omitempty"`
	// Method is empty for a B-tree. The others take values of any length, and have one column or an Expression.
	Method string `json:"method,omitempty"`
}
