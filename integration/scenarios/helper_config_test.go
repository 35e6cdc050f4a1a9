package scenarios

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"text/template"

	"github.com/tidemark-cdc/tidemark/integration"
)

// config describes a tidemark.yaml. It has the sink readmodel if PostgresURL is set. An empty field is omitted, so an
// empty Start means that a new stream begins with a copy.
type config struct {
	Name, Lease, HTTP string

	MongoURL, Database, Start, Documents, Reader, Nudge string
	CopyRate                                            int
	CopyFrom                                            string
	// Source is YAML that replaces the MongoDB source.
	Source string

	OnHistoryLost, OnMappingChange, OnInvalidate, OnShardRemoved string

	PostgresURL, OnBadEvent string
	Lanes                   int
	// Tables gives each table's collection, and Mappings its other keys as YAML.
	Tables, Mappings map[string]string

	// Extra is YAML that is appended to the file, usually further sinks.
	Extra string
}

// longLease outlasts every test. A holder keeps it through any pause, and hands the stream over only by releasing it.
const longLease = "10m"

var configTemplate = template.Must(template.New("").Parse(`name: {{.Name}}
{{with .HTTP}}http: {{.}}{{end}}
source:
{{- with .Source}}
  {{.}}
{{- else}}
  mongodb:
    url: {{printf "%q" .MongoURL}}
    {{with .Database}}database: {{.}}{{end}}
    {{with .Start}}start: {{.}}{{end}}
    {{with .Documents}}documents: {{.}}{{end}}
    {{with .Reader}}reader: {{.}}{{end}}
    {{with .Nudge}}nudge: {{.}}{{end}}
    {{with .CopyRate}}copy_rate: {{.}}{{end}}
    {{with .CopyFrom}}copy_from: {{.}}{{end}}
{{- end}}
recovery:
  on_history_lost: {{or .OnHistoryLost "halt"}}
  on_mapping_change: {{or .OnMappingChange "halt"}}
  on_invalidate: {{or .OnInvalidate "halt"}}
  on_shard_removed: {{or .OnShardRemoved "halt"}}
lease: {{.Lease}}
sinks:
{{- if .PostgresURL}}
  readmodel:
    lanes: {{.Lanes}}
    on_bad_event: {{or .OnBadEvent "halt"}}
    postgres:
      url: {{printf "%q" .PostgresURL}}
      tables:
{{- range $table, $from := .Tables}}
        {{printf "%q" $table}}: {from: {{printf "%q" $from}}{{with index $.Mappings $table}}, {{.}}{{end}}}
{{- end}}{{end}}
{{.Extra}}`))

func (e *env) configText() string {
	e.t.Helper()
	var text strings.Builder
	e.must(configTemplate.Execute(&text, e.config))
	return text.String()
}

// postgresConfigText returns a configuration for tidemarkWithFile whose Postgres sink has the given keys. Each line of
// the keys starts with two tabs.
func (e *env) postgresConfigText(onBadEvent, keys string) string {
	return fmt.Sprintf(`name: %s
source: {mongodb: {url: "${MONGODB_URL}", database: %[1]s}}
sinks:
  readmodel:
    on_bad_event: %s
    postgres:
      url: ${POSTGRES_URL}%s
`, e.db.Name(), onBadEvent, strings.ReplaceAll(keys, "\t\t", "      "))
}

// usePostgresSink adds the sink readmodel, which mirrors orders.
func (e *env) usePostgresSink(pg *integration.Postgres) {
	e.pg = pg
	e.config.PostgresURL, e.config.Lanes, e.config.Tables = pg.URL(), 1, map[string]string{"orders": "orders"}
}

// mapOrdersAs sets the keys of the table orders, which are YAML.
func (e *env) mapOrdersAs(keys string) { e.config.Mappings = map[string]string{"orders": keys} }

func editURL(t *testing.T, address string, edit func(*url.URL)) string {
	t.Helper()
	u, err := url.Parse(address)
	if err != nil {
		t.Fatal(err)
	}
	edit(u)
	return u.String()
}
