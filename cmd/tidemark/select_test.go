package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/config"
)

func TestSinksAreNamedAmongSeveralFiles(t *testing.T) {
	var streams []stream
	for _, name := range []string{"shop/readmodel", "shop/events", "crm/readmodel", "crm/v1.2"} {
		pipelineName, sink, _ := strings.Cut(name, "/")
		streams = append(streams, nameStream(&pipelineFile{config: &config.File{Name: pipelineName}, inDirectory: true}, config.Sink{Name: sink}))
	}
	for args, want := range map[string]string{
		"events":               "shop/events",
		"shop":                 "shop/readmodel shop/events",
		"crm/readmodel events": "shop/events crm/readmodel",
		"readmodel":            "several files have a sink called readmodel; name one of them: crm/readmodel, shop/readmodel",
		"events other":         "name one of the directory's sinks: shop/readmodel, shop/events, crm/readmodel, crm/v1.2",
	} {
		selected, err := namedStreams(streams, strings.Fields(args))
		got := strings.Join(sinkNames(selected), " ")
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s gives %q, want %q", args, got, want)
		}
	}
	for arg, want := range map[string][]string{"crm/v1.2.public.orders": {"crm/v1.2", "public.orders"}, "v1.2": {"v1.2"}, "shop": {"shop"}} {
		if sinks, tables := splitTarget(streams, []string{arg}); !slices.Equal(append(sinks, tables...), want) {
			t.Errorf("%s is split into %q and %q", arg, sinks, tables)
		}
	}
}
