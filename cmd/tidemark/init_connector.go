package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/configgen"
	"github.com/tidemark-cdc/tidemark/internal/fromconnector"
	"github.com/tidemark-cdc/tidemark/internal/textfile"
)

// printConnectorConfig is init --from-connector. It contacts no server.
func (a *app) printConnectorConfig(flags initFlags) error {
	if flags.database != "" || flags.postgres != "" || flags.relational || len(flags.collections) > 0 {
		return errors.New("--from-connector takes the collections from the connector; beside it, give only --worker, --mongodb and --kafka")
	}
	options := fromconnector.Options{MongoDB: urlForFile(flags.mongodb, configgen.MongoDBVariable).Literal}
	connector, err := a.readSettings("--from-connector", flags.connector)
	if err != nil {
		return err
	}
	if flags.worker != "" {
		options.Worker, err = a.readSettings("--worker", flags.worker)
		if err != nil {
			return err
		}
	}
	if flags.kafka != "" {
		options.Brokers, err = config.SplitBrokers(flags.kafka)
		if err != nil {
			return fmt.Errorf("--kafka: %w", err)
		}
	}
	result, err := fromconnector.Convert(connector, options)
	if err != nil {
		return fmt.Errorf("--from-connector: the file %w", err)
	}
	a.inputValid = true

	if _, err := a.out.Write(result.File); err != nil {
		return err
	}
	for _, note := range result.Notes {
		fmt.Fprintln(a.err, "Note:", note)
	}
	for _, variable := range result.Variables {
		fmt.Fprintf(a.err, "Export %s: %s.\n", variable.Name, variable.Meaning)
	}
	for _, left := range result.Left {
		fmt.Fprintln(a.err, "Not carried over:", printable(left.String()))
	}
	if len(result.Left) > 0 {
		return fmt.Errorf("%w: the printed file may not give the connector's records", errProblems)
	}
	return nil
}

// readSettings reads the file that a flag names. Its errors do not show the path, because people paste the settings there.
func (a *app) readSettings(flag, path string) (fromconnector.Settings, error) {
	data, err := a.readInput(path, fromconnector.MaxSize)
	if err != nil {
		return nil, fmt.Errorf("%s: the file cannot be read: %w", flag, cmp.Or(errors.Unwrap(err), err))
	}
	settings, err := fromconnector.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: the file %w", flag, err)
	}
	return settings, nil
}

// readInput reads a file, or standard input if the path is -. It stops one byte after limit.
func (a *app) readInput(path string, limit int64) ([]byte, error) {
	if path == "-" {
		return io.ReadAll(io.LimitReader(a.in, limit+1))
	}
	return textfile.ReadRaw(path, limit)
}
