package config

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
)

func FuzzParseGivesAUsableFileOrErrorsWithLines(f *testing.F) {
	f.Add(minimal)
	f.Add(full)
	f.Add(mappedFile)
	for _, tt := range slices.Concat(mistakes, tableMistakes) {
		f.Add(tt.text)
	}
	hasLine := regexp.MustCompile(`^t\.yaml:[1-9]\d*: .+; (expected|fix|did you mean) .+$`)
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parse(text)
		if (file == nil) == (err == nil) {
			t.Fatalf("got %v, %v", file, err)
		}
		if err != nil {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				if !hasLine.MatchString(line) || strings.Contains(line, "u:hunter2@") {
					t.Fatalf("bad error %q", line)
				}
			}
			return
		}
		usable := file.Name != "" && file.Lease >= time.Second && len(file.Sinks) > 0 &&
			(file.Source.Kafka != nil) != (file.Source.MongoDB.URL != "" && file.Source.MongoDB.Start.Kind != "")
		for _, sink := range file.Sinks {
			usable = usable && sink.Name != "" && sink.Lanes >= 1 && (sink.Kafka != nil || sink.Postgres.URL != "" && len(sink.Postgres.Tables) > 0)
			for _, table := range sink.Postgres.Tables {
				table.Mapping.MaskKey = []byte(sink.Postgres.MaskKey)
				_, err := mapper.Compile(table.Mapping)
				usable = usable && err == nil && table.Name != "" && (table.Selection != nil || table.Database != "" && table.Collection != "")
			}
		}
		if !usable {
			t.Fatalf("accepted %+v", file)
		}
	})
}
