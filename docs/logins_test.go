package docs

import (
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/connect"
)

// These examples are not whole files, because the scenarios would run those, and they name hosted services.
func TestLoginsAreValidInASinkAndASource(t *testing.T) {
	schema := compileSchema(t)
	matches(t, "(?s)```yaml\n(tls: true\nsasl:.*?)```", func(page, keys string) {
		kafka := "kafka:\n      " + strings.ReplaceAll(keys, "\n", "\n      ")
		text := "name: shop\nsource:\n    " + kafka + "brokers: a:1\nsinks:\n  events:\n    " + kafka + "brokers: b:1\n"
		file, err := config.Parse(page, []byte(text), func(string) (string, bool) { return "secret", true })
		if err == nil {
			_, _, err = connect.Kafka(file.Source.Kafka.TLS, file.Source.Kafka.SASL) // It does no I/O.
		}
		if err == nil {
			err = validate(t, schema, text)
		}
		if err != nil {
			t.Errorf("%s: %v", page, err)
		}
	})
}
