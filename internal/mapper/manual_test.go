package mapper_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/config"
)

// manual runs the example in docs/tables.md. Its first four code blocks are a configuration, a document, the
// document's rows, and the error for a value that does not fit.
func (r *reader) manual(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```[a-z]+\n(.*?)\n```").FindAllStringSubmatch(string(must(os.ReadFile("../../docs/tables.md"))), -1)
	env := map[string]string{"MONGODB_URL": "mongodb://127.0.0.1", "POSTGRES_URL": "postgres://127.0.0.1"}
	file := must(config.Parse("tables.md", []byte(blocks[0][1]), func(name string) (string, bool) { return env[name], true }))
	spec, document := file.Sinks[0].Postgres.Tables[0].Mapping, blocks[1][1]
	r.want(t, spec, parse(document), blocks[2][1])
	r.want(t, spec, parse(strings.Replace(document, `"qty": 2`, `"qty": 2.5`, 1)), "!"+blocks[3][1])
}
