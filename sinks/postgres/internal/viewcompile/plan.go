package viewcompile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// stage keeps one table.
type stage interface {
	// steps returns the stage's statements. Only the first one whose condition holds is run.
	steps() []step
	// method names the way in which the stage works, for people.
	method() string
}

type step struct {
	when, sql string
	// scans says that the statement reads whole tables.
	scans bool
}

// complete adds to a full view's plan what an incremental one needs.
func (c *compiler) complete(plan *viewplan.Plan, view *table) {
	if len(plan.Key) == 0 && view.unique {
		plan.Key = view.key
	}
	plan.Fill, plan.Indexes = view.query, view.indexes
	plan.Settings["search_path"] = strings.TrimPrefix(plan.Settings["search_path"]+", tidemark", ", ")
	for i := range plan.Inputs {
		input := &plan.Inputs[i]
		t := c.input(input.Table)
		input.Changes = viewplan.TempTable{Name: t.changes, Columns: t.changesColumns()}
		input.Indexes, input.WholePass = t.indexes, t.wholePass
	}
	for _, t := range c.hidden {
		plan.Hidden = append(plan.Hidden, viewplan.HiddenTable{Name: t.name, Columns: t.columns, Query: t.query, Indexes: t.indexes})
		if t.changes != "" {
			plan.Scratch = append(plan.Scratch, viewplan.TempTable{Name: t.changes, Columns: t.changesColumns()})
		}
	}
	plan.Upkeep = c.upkeep()
	// Statistics lag behind a table that is growing, and a scan for each key would make a span quadratic. With
	// the default work_mem, the changes of a large span would be sorted on disk.
	plan.UpkeepSettings = map[string]string{"enable_seqscan": "off", "jit": "off", "work_mem": "32MB"}
	plan.Method = c.method()
}

// maxChangesBytes is the size at which a table of changes is truncated. Nothing vacuums a temporary table, and truncating it
// every time would write to the catalog.
const maxChangesBytes = 128 << 10

func (c *compiler) upkeep() string {
	var b strings.Builder
	fmt.Fprintf(&b, "begin\nif not (%s) then\n  return;\nend if;\n", anyChanges(c.inputs))
	for _, s := range c.stages {
		keyword, steps := "if", s.steps()
		for _, step := range steps {
			fmt.Fprintf(&b, "%s %s then\n", keyword, step.when)
			// With execute, a statement is planned for the tables' sizes of the moment.
			statement := "  execute " + wire.Literal(step.sql) + ";\n"
			if step.scans {
				statement = "  set local enable_seqscan = on;\n" + statement + "  set local enable_seqscan = off;\n"
			}
			b.WriteString(statement)
			keyword = "elsif"
		}
		if len(steps) > 0 {
			b.WriteString("end if;\n")
		}
	}
	for _, t := range c.tablesWithChanges() {
		fmt.Fprintf(&b, "if pg_relation_size('%[1]s') > %[2]d then\n  truncate %[1]s;\nelse\n  delete from %[1]s;\nend if;\n", t.changesName(), maxChangesBytes)
	}
	return b.String() + "end"
}

func (c *compiler) method() string {
	methods := appendNew(nil, mapped(c.stages, stage.method)...)
	if len(methods) > 1 {
		methods = slices.DeleteFunc(methods, func(method string) bool { return method == (*byRow)(nil).method() })
	}
	sentence := "It is kept incrementally, " + strings.Join(methods, " and ")
	switch len(c.hidden) {
	case 0:
		return sentence + "."
	case 1:
		return sentence + ", with 1 hidden table."
	}
	return fmt.Sprintf("%s, with %d hidden tables.", sentence, len(c.hidden))
}
