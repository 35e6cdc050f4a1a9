package atleastonce_test

import (
	"os/exec"
	"regexp"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func TestProgramLinksOnlyTheClientOfItsLedger(t *testing.T) {
	for ledger, unwanted := range map[string]string{"../../examples/webhook": `jackc/|kafka-go|kafkawire`, "../postgres": `kafka-go|kafkawire`} {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", ledger).Output()
		must(t, err)
		if client := regexp.MustCompile(unwanted).Find(out); client != nil {
			t.Errorf("with %s it links %s", ledger, client)
		}
	}
}

func TestSinkThatCannotParkForAnotherIsNotALedger(t *testing.T) {
	var outside pipeline.Sink = struct {
		pipeline.Sink
		pipeline.Mailbox
		pipeline.Parker
	}{}
	if _, ok := outside.(atleastonce.Ledger); ok {
		t.Error("it compiles as a Ledger, and would fail when it is used")
	}
}

func TestRunReportsInvalidArgumentsBeforeItConnects(t *testing.T) {
	write, ledger, orders := new(store).write, postgres.New(nil), []string{"orders"}
	source := mongodb.Watch(new(mongo.Client).Database("shop"))
	for text, sink := range map[string]*atleastonce.Sink{
		"needs a function":      atleastonce.New[order](nil, ledger, atleastonce.Config{Collections: orders}),
		"needs a ledger":        atleastonce.New(write, nil, atleastonce.Config{Collections: orders}),
		"no projectors":         atleastonce.New(write, postgres.New(nil, postgres.Project[bson.Raw]("orders", nil)), atleastonce.Config{Collections: orders}),
		"selects no collection": atleastonce.New(write, ledger, atleastonce.Config{}),
		"is empty":              atleastonce.New(write, ledger, atleastonce.Config{Collections: []string{""}}),
		"is nil":                atleastonce.New(write, ledger, atleastonce.Config{Patterns: []*regexp.Regexp{nil}}),
		"holds ledgers":         atleastonce.New(write, ledger, atleastonce.Config{Collections: []string{"tidemark_streams"}}),
		"Timeout is -1ns":       atleastonce.New(write, ledger, atleastonce.Config{Collections: orders, Timeout: -1}),
		"BatchSize is -1":       atleastonce.New(write, ledger, atleastonce.Config{Collections: orders, BatchSize: -1}),
	} {
		wantFault(t, pipeline.Run(t.Context(), "s", source, sink, quiet), recovery.Misconfigured, text)
	}
}
