package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/testing/peers"
	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

const peersMethod = `  tidemark has its default settings. Its time and CPU are those of the whole process, from start to exit.
  A peer has a worker to itself, which writes the backlog %d times before the first round. Its time runs from its
  first record's timestamp to its last one's, and so leaves out the start of the worker and of the connector, and
  the reading of the first batch. Its CPU is the worker's, from the connector's creation to the last record. Its
  peak memory is the worker's since its start, and depends on the heap that it is given.
  Every topic has %d partitions, on one Kafka %s broker. Both modes of Debezium carry the goal, so the faster decides.
`

// worker is a Kafka Connect worker that runs one peer, so that its compiled code and its memory are that peer's.
type worker struct {
	peer
	rig     *rig.Rig
	connect *servers.Connect
	known   orderTexts
}

// startWorkers starts and warms a worker for each peer that can be had, and says on out how each is set up.
func startWorkers(ctx context.Context, r *rig.Rig, candidates []peer, backlog peerBacklog, out io.Writer) ([]worker, error) {
	java, err := javaVersion(ctx, r)
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(out, peersMethod, warmUps, topicPartitions, servers.ConnectVersion)
	var workers []worker
	known := orderTexts{}
	for _, p := range candidates {
		plugin, err := fetchPeer(ctx, p)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		} else if err != nil {
			fmt.Fprintf(out, "\n  %s could not be had, and is not measured: %v\n", p.title, err)
			continue
		}
		connect, err := r.StartConnect(ctx, servers.ConnectOptions{Plugins: []string{plugin.Dir}, JVM: peerJVM, Settings: p.workerSettings()})
		if err != nil {
			return nil, err
		}
		fmt.Fprintf(out, "\n  %s: %s, on Kafka Connect %s and %s\n", p.title, plugin.Versions, servers.ConnectVersion, java)
		fmt.Fprintf(out, "    JVM: %s, logging only errors\n    worker:%s\n    connector:%s\n",
			strings.Join(peerJVM, " "), properties(connect.Settings()), p.settings("PREFIX", backlog))
		w := worker{p, r, connect, known}
		if err := w.warmUp(ctx, backlog); err != nil {
			return nil, err
		}
		workers = append(workers, w)
	}
	fmt.Fprintln(out)
	return workers, nil
}

func fetchPeer(ctx context.Context, p peer) (peers.Plugin, error) {
	plugin, err := p.connector.Fetch(ctx)
	if err == nil {
		_, err = servers.ConnectJars(ctx)
	}
	return plugin, err
}

func javaVersion(ctx context.Context, r *rig.Rig) (string, error) {
	java, err := servers.Java(ctx)
	if err != nil {
		return "", err
	}
	text, err := r.Output(ctx, r.Command(java, "--version"))
	version, _, _ := strings.Cut(string(text), "\n")
	return version, err
}

// String lists the properties in order, wrapped for the report.
func (p properties) String() string {
	const width, indent = 110, "\n      "
	var text strings.Builder
	column := width
	for _, name := range slices.Sorted(maps.Keys(p)) {
		setting := name + "=" + p[name]
		separator := " "
		column += 1 + len(setting)
		if column > width {
			separator, column = indent, len(setting)
		}
		text.WriteString(separator + setting)
	}
	return text.String()
}
