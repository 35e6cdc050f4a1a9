package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/internal/offsets"
	"github.com/tidemark-cdc/tidemark/internal/textfile"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func (a *app) importCommand() *cobra.Command {
	var connector, path string
	cmd := &cobra.Command{
		Use:     "import [SINK] --from debezium|mongo-kafka --file F",
		Short:   "Start a new stream at the offset that Kafka Connect stored",
		Example: "  tidemark checkpoint import events --from debezium --file offsets.json",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			start, err := a.readOffset(strings.ToLower(connector), path)
			if err != nil {
				return err
			}
			return a.withStreams(cmd.Context(), args, true, func(env *setup, streams []stream) error {
				if len(streams) > 1 {
					return a.sinkRequired(streams)
				}
				if env.kafkaSource != nil {
					return a.usageError(errors.New("a connector's offset is a position in MongoDB's change stream, but the configured source is Kafka"))
				}
				s := streams[0]
				at, err := pipeline.Init(cmd.Context(), s.name, env.source(start), s.sink, s.options...)
				if err == nil {
					fmt.Fprintf(a.out, "%s will continue from %s (%s), where the connector stopped.\n", s.name, at.Time.Wall().Format(time.RFC3339), at.Time)
				}
				return err
			})
		},
	}
	cmd.Flags().StringVar(&connector, "from", "", "the connector: debezium or mongo-kafka")
	cmd.Flags().StringVar(&path, "file", "", "the file `F` that holds the offset, or - for standard input")
	_ = cmd.MarkFlagRequired("from") // fails only for a flag that does not exist
	_ = cmd.MarkFlagRequired("file")
	return cmd
}

func (a *app) readOffset(connector, path string) (mongodb.Option, error) {
	var data []byte
	var err error
	if path == "-" {
		data, err = io.ReadAll(io.LimitReader(a.in, offsets.MaxSize+1))
	} else {
		data, err = textfile.ReadRaw(path, offsets.MaxSize)
	}
	if err != nil {
		return nil, err
	}
	offset, err := offsets.Parse(connector, data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if offset.Token == nil {
		return mongodb.StartAtClusterTime(offset.Time), nil
	}
	return mongodb.StartAfter(offset.Token), nil
}
