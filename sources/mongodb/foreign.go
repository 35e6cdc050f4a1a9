package mongodb

import (
	"fmt"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// checkOrigin refuses an event that the cursor cannot have read under the name that it bears. Some hosts store a
// tenant's databases under a prefix, and have let that prefix through. Such an event may well be a watched one.
func (b *backlog) checkOrigin(e *rawEvent, op pipeline.Op) error {
	if op == "" || b.couldRead(e.from, op) || (op == pipeline.OpRename && b.couldRead(e.to, op)) {
		return nil
	}
	return &recovery.Fault{Cause: recovery.Unwatchable,
		Err: fmt.Errorf("the server sent a change (%s) to %q, which is not a name that the change stream was opened for", op, e.from.namespace()),
		Remedy: "Something between tidemark and MongoDB, such as a host's proxy, alters the names in change events. " +
			"Connect past it or have it corrected, and run again"}
}

func (b *backlog) couldRead(ns rawNamespace, op pipeline.Op) bool {
	on, source := b.scope, b.watched.source.scope
	switch {
	case len(ns.database) == 0, len(ns.collection) == 0 && op != pipeline.OpDropDatabase:
		return false
	case on.database != "":
		return string(ns.database) == on.database && (on.collection == "" || string(ns.collection) == on.collection || !op.OnDocument())
	case op == pipeline.OpRename: // a cursor on the cluster is sent every rename, and other events only as filtered
		return true
	case source.database != "":
		return string(ns.database) == source.database
	}
	return len(b.watched.patterns) > 0 || b.watched.byName[string(ns.database)] != nil
}
