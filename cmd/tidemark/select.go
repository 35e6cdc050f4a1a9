package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/namelist"
)

// selectStreams is namedStreams for a command whose configuration has been accepted.
func (a *app) selectStreams(_ *setup, streams []stream, args []string) ([]stream, error) {
	selected, err := namedStreams(streams, args)
	if err != nil {
		return nil, a.usageError(err)
	}
	return selected, nil
}

// namedStreams returns the streams that the arguments name, in their order in streams. Empty args select all.
func namedStreams(streams []stream, args []string) ([]stream, error) {
	if len(args) == 0 {
		return streams, nil
	}
	chosen := map[string]bool{}
	for _, arg := range args {
		found, err := findStreams(streams, arg)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, nameOneOf(streams)
		}
		for _, s := range found {
			chosen[s.name] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(streams), func(s stream) bool { return !chosen[s.name] }), nil
}

// findStreams returns the streams that a name stands for. That is SINK, PIPELINE/SINK, PIPELINE/SINK/PARTITION or, if
// no sink is called so, PIPELINE.
func findStreams(streams []stream, name string) ([]stream, error) {
	found := slices.DeleteFunc(slices.Clone(streams), func(s stream) bool { return !slices.Contains(s.names(), name) })
	if sinks := sinkNames(found); len(sinks) > 1 {
		return nil, fmt.Errorf("several files have a sink called %s; name one of them: %s", name, namelist.Join(sinks))
	}
	if len(found) > 0 {
		return found, nil
	}
	return slices.DeleteFunc(slices.Clone(streams), func(s stream) bool { return s.file == nil || s.file.config.Name != name }), nil
}

// names returns the arguments that name the stream or its sink.
func (s stream) names() []string {
	if s.file == nil {
		return []string{s.name, s.sinkName}
	}
	return []string{s.name, s.config.Name, s.file.config.Name + "/" + s.config.Name}
}

// sinkNames lists each sink once, even if it has a stream for each partition.
func sinkNames(streams []stream) []string {
	names := make([]string, len(streams))
	for i, s := range streams {
		names[i] = s.sinkName
	}
	return slices.Compact(names)
}

// sinkRequired returns the usage error of a command that needs the name of one of these streams' sinks.
func (a *app) sinkRequired(streams []stream) error { return a.usageError(nameOneOf(streams)) }

func nameOneOf(streams []stream) error {
	owner := "file's"
	if len(streams) > 0 && streams[0].file != nil && streams[0].file.inDirectory {
		owner = "directory's"
	}
	return fmt.Errorf("name one of the %s sinks: %s", owner, strings.Join(sinkNames(streams), ", "))
}

// splitTarget splits an argument of the form SINK.TABLE or PIPELINE/SINK.TABLE. All names may contain dots themselves,
// so the longest name of a sink that fits is taken.
func splitTarget(streams []stream, args []string) (sinks, tables []string) {
	if len(args) == 0 {
		return nil, nil
	}
	var sink string
	for _, s := range streams {
		for _, name := range s.names() {
			if name == args[0] {
				return args, nil
			}
			if strings.HasPrefix(args[0], name+".") && len(name) > len(sink) {
				sink = name
			}
		}
	}
	if sink == "" {
		return args, nil
	}
	return []string{sink}, []string{args[0][len(sink)+1:]}
}
