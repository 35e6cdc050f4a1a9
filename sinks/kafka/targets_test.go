package kafka_test

import (
	"log/slog"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// Each projector must get the documents that exist, whenever it is added or changed.
func everyProjectorCountsInTheMapping(r *rig) {
	s := r.shop()
	r.must(s.place(r.Context(), 2))
	source, quiet := mongodb.Watch(s.db), pipeline.WithLogger(slog.New(slog.DiscardHandler))
	run := func(onChange recovery.Action, projectors ...kafka.Projector) error {
		sink := r.sink(kafka.Config{Partitions: 1}, projectors...)
		defer sink.Close()
		return pipeline.Run(r.Context(), r.name, source, sink, pipeline.Once(), quiet, pipeline.WithPolicy(recovery.Policy{OnMappingChange: onChange}))
	}
	all := func(prefix string) kafka.Projector { return kafka.Bridge(kafka.BridgeConfig{TopicPrefix: prefix}) }
	first, second, orders := echo(r.name), echo(r.name+"-second"), "."+s.db.Name()+".orders"

	r.must(run(recovery.Halt, first))
	for _, step := range []struct {
		topic      string
		projectors []kafka.Projector
	}{
		{r.name + "-second", []kafka.Projector{first, second}},
		{"added" + orders, []kafka.Projector{first, second, all("added")}},
		{"moved" + orders, []kafka.Projector{first, second, all("moved")}},
	} {
		r.must(isFault(run(recovery.Halt, step.projectors...), recovery.MappingChanged, "orders"))
		r.must(run(recovery.Rebuild, step.projectors...))
		if n := len(r.cluster.Records(step.topic)); n != 2 {
			r.Fatalf("%s has %d records, want a copy of both orders", step.topic, n)
		}
	}
	r.must(isFault(run(recovery.Rebuild, first), recovery.MappingChanged, "outdated"))
}
