// Package lookalike names the services that speak MongoDB's protocol but lack its cluster times, resume tokens and
// snapshot reads, without which a stream cannot be exact.
package lookalike

import (
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// These are the services' names.
const (
	DocumentDB = "Amazon DocumentDB"
	CosmosDB   = "Azure Cosmos DB"
	FerretDB   = "FerretDB"
)

// Remedy says which servers work.
const Remedy = "Use MongoDB 6.0 or later, or MongoDB Atlas. " + DocumentDB + ", " + CosmosDB + " and " + FerretDB + " are not supported"

var byDomain = map[string]string{
	".docdb.amazonaws.com": DocumentDB, ".docdb-elastic.amazonaws.com": DocumentDB,
	".docdb.amazonaws.com.cn": DocumentDB, ".docdb-elastic.amazonaws.com.cn": DocumentDB,
	".cosmos.azure.com": CosmosDB, ".cosmos.azure.cn": CosmosDB, ".cosmos.azure.us": CosmosDB, ".documents.azure.com": CosmosDB,
}

// ByAddress returns the service that a HOST or HOST:PORT belongs to, or "".
func ByAddress(address string) string {
	host, _, _ := strings.Cut(strings.ToLower(address), ":")
	for domain, service := range byDomain {
		if strings.HasSuffix(strings.TrimSuffix(host, "."), domain) {
			return service
		}
	}
	return ""
}

// Fault returns the fault for a source that is this service.
func Fault(service string) *recovery.Fault {
	return &recovery.Fault{Cause: recovery.SourceRefused, Err: fmt.Errorf("the server is %s, which is not supported", service), Remedy: Remedy}
}
