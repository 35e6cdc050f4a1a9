package pipeline

import (
	"context"
	"regexp"
)

// Auditor is a Feed that can find what leaves a sink empty or wrong although no request fails, such as a
// misspelt collection.
type Auditor interface {
	// Audit is called before a holder applies anything, then every few seconds between spans, and by Check.
	// Its warnings replace those of the last call, and go to the log, the status and the page. Each is a whole
	// sentence with its remedy, and holds no value from a document.
	//
	// An error of cause Misconfigured refuses a first start, and halts a stream that is running. Any other is
	// handled like an error of the Reader.
	Audit(ctx context.Context) (warnings []string, err error)
}

// PartitionAuditor is an Auditor for a Splitter as a whole, which may have no partition to ask.
type PartitionAuditor interface {
	AuditPartitions(ctx context.Context, request Request) (warnings []string, err error)
}

// Exclusion is an entry of the configuration that keeps a collection or some of its fields out of a sink.
// One that matches nothing may be a mistake that lets private data through, so an Auditor checks each.
type Exclusion struct {
	// Setting names the key that the entry stands under, for messages: exclude_fields, exclude_collections or mask.
	Setting string
	// Collection is a name, or DATABASE.COLLECTION. Pattern takes its place for an entry that covers many.
	Collection string
	Pattern    *regexp.Regexp
	// Paths are the dotted paths that are left out or masked. Without any, the whole collection is left out.
	Paths []string
}
