package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/configgen"
	"github.com/tidemark-cdc/tidemark/internal/connect"
	"github.com/tidemark-cdc/tidemark/internal/sample"
)

type initFlags struct {
	mongodb, database, postgres, kafka string
	connector, worker                  string
	collections                        []string
	relational                         bool
}

func (a *app) initCommand() *cobra.Command {
	var flags initFlags
	cmd := &cobra.Command{
		Use:   "init {--mongodb URL --database DB | --from-connector FILE} [--postgres URL] [--kafka BROKERS]",
		Short: "Print a configuration for a database, or for a connector to replace",
		Long: "Read a sample of each collection, and print a configuration with a table or a topic for each. Nothing is written to any server.\n" +
			"A URL that contains a password is replaced by an environment variable.\n\n" +
			"With --from-connector, read a Debezium or mongo-kafka connector's JSON or properties instead, and print the configuration\n" +
			"that gives the same records. Each setting that is not carried over is named, and the exit code is then 3.",
		Example: "  tidemark init --mongodb mongodb://localhost --database shop --postgres postgres://localhost/shop > tidemark.yaml\n" +
			"  tidemark init --database shop --relational --collections orders,customers > tidemark.yaml\n" +
			"  tidemark init --from-connector connector.json > tidemark.yaml",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 { // cobra's own error would repeat the argument, which is probably a URL with a password
				return errors.New("init takes only flags; put each URL in quotes, after --mongodb or --postgres")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("from-connector") {
				return a.printConnectorConfig(flags)
			}
			return a.printConfig(cmd.Context(), flags)
		},
	}
	cmd.Flags().StringVar(&flags.mongodb, "mongodb", "", "the source's `URL` (default $"+configgen.MongoDBVariable+")")
	cmd.Flags().StringVar(&flags.database, "database", "", "the `DB` to sample")
	cmd.Flags().StringVar(&flags.postgres, "postgres", "", "a Postgres sink's `URL`; without --kafka, the default is ${"+configgen.PostgresVariable+"}")
	cmd.Flags().StringVar(&flags.kafka, "kafka", "", "a Kafka sink's `BROKERS`, as HOST:PORT,HOST:PORT")
	cmd.Flags().BoolVar(&flags.relational, "relational", false, "give nested fields columns and arrays child tables, with snake_case names and indexes")
	cmd.Flags().StringSliceVar(&flags.collections, "collections", nil, "the `NAMES` of the collections to use, as A,B (default all)")
	cmd.Flags().StringVar(&flags.connector, "from-connector", "", "the `FILE` with a connector's settings, or - for standard input")
	cmd.Flags().StringVar(&flags.worker, "worker", "", "the `FILE` with the properties of that connector's worker, for its converters and login")
	return cmd
}

func (a *app) printConfig(ctx context.Context, flags initFlags) error {
	servers, err := flags.servers(ctx)
	if err != nil {
		return err
	}
	client, err := connect.MongoDB(strings.TrimSpace(cmp.Or(flags.mongodb, os.Getenv(configgen.MongoDBVariable))))
	if err != nil {
		return fmt.Errorf("--mongodb: %w", err)
	}
	env := new(setup)
	env.closeMongoDB(client)
	defer env.close()
	a.inputValid = true

	collections, err := sample.Database(ctx, client.Database(servers.Database), sample.Options{Collections: flags.collections, Detailed: flags.relational})
	if _, missing := errors.AsType[*sample.MissingError](err); missing {
		return fmt.Errorf("--collections: %w", err)
	}
	if err != nil {
		return fmt.Errorf("%w\nCheck that MongoDB is running, and that the URL has its hosts and a user with the role read on %s", err, servers.Database)
	}
	text, err := servers.File(collections)
	if err != nil {
		return err
	}
	if _, err := a.out.Write(text); err != nil {
		return err
	}
	if variables := servers.Variables(); len(variables) > 0 {
		fmt.Fprintf(a.err, "Export %s before `tidemark run`: the file holds no password.\n", strings.Join(variables, " and "))
	}
	return nil
}

// servers validates the flags without contacting any server.
func (f initFlags) servers(ctx context.Context) (s configgen.Setup, err error) {
	if f.worker != "" {
		return s, errors.New("--worker needs --from-connector FILE")
	}
	if f.database == "" || cmp.Or(f.mongodb, os.Getenv(configgen.MongoDBVariable)) == "" {
		return s, errors.New("init needs --mongodb URL and --database DB")
	}
	if err := config.CheckDatabase(f.database); err != nil {
		return s, fmt.Errorf("--database: %w", err)
	}
	for _, name := range f.collections {
		if err := config.CheckCollection(f.database, name); err != nil {
			return s, fmt.Errorf("--collections: %w", err)
		}
	}
	if f.relational && f.kafka != "" && f.postgres == "" {
		return s, errors.New("--relational describes tables, so beside --kafka it needs --postgres URL")
	}
	s.Relational, s.Chosen = f.relational, len(f.collections) > 0
	s.Database, s.MongoDB = f.database, urlForFile(f.mongodb, configgen.MongoDBVariable)
	if f.postgres != "" {
		pool, err := connect.Postgres(ctx, strings.TrimSpace(f.postgres), 1)
		if err != nil {
			return s, fmt.Errorf("--postgres: %w", err)
		}
		pool.Close()
	}
	if f.postgres != "" || f.kafka == "" {
		s.Postgres = urlForFile(f.postgres, configgen.PostgresVariable)
	}
	if f.kafka != "" {
		s.Brokers, err = config.SplitBrokers(f.kafka)
		if err != nil {
			return s, fmt.Errorf("--kafka: %w", err)
		}
	}
	return s, nil
}

// urlForFile returns the URL itself, or the variable if the URL is empty or may contain a secret.
func urlForFile(url, variable string) configgen.URL {
	url = strings.TrimSpace(url)
	if url == "" || connect.MayHoldSecret(url) {
		return configgen.URL{Variable: variable}
	}
	return configgen.URL{Literal: url}
}
