package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/connect"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// ledgerFlags name the stream of a Go program and its ledger, in place of a configuration file.
type ledgerFlags struct {
	stream, postgres, mongodb, database string

	kafka     kafka.Config
	useTLS    bool
	tls       config.TLS
	mechanism string

	commands []*cobra.Command // those that have these flags
}

// ledgerOptions lists each flag that locates a ledger, with the flags that only go with it.
var ledgerOptions = map[string][]string{
	"postgres": nil,
	"mongodb":  {"database"},
	"kafka": {
		"checkpoint-topic", "transactional-id", "at-least-once", "kafka-tls", "kafka-ca-file", "kafka-cert-file", "kafka-key-file",
		"kafka-sasl", "kafka-client-id",
	},
}

// addLedgerFlags adds the flags to a command that needs neither the source nor the projectors.
func (a *app) addLedgerFlags(cmd *cobra.Command) *cobra.Command {
	l, flags := &a.ledger, cmd.Flags()
	flags.StringVar(&l.stream, "stream", "", "the `NAME` of a Go program's stream, in place of a configuration file")
	flags.StringVar(&l.postgres, "postgres", "", "with --stream: the `URL` of the Postgres database that has the ledger")
	flags.StringVar(&l.mongodb, "mongodb", "", "with --stream: the `URL` of the MongoDB deployment that has the ledger")
	flags.StringVar(&l.database, "database", "", "with --mongodb: the `NAME` of the ledger's database, if the URL has none")
	flags.StringSliceVar(&l.kafka.Brokers, "kafka", nil, "with --stream: the `BROKERS` of the Kafka cluster that has the ledger")
	flags.StringVar(&l.kafka.CheckpointTopic, "checkpoint-topic", "", "with --kafka: the sink's checkpoint `TOPIC`, if it is not the default")
	flags.StringVar(&l.kafka.TransactionalID, "transactional-id", "", "with --kafka: the sink's transactional `ID`, if it is not the default")
	flags.BoolVar(&l.kafka.AtLeastOnce, "at-least-once", false, "with --kafka: the sink uses no transactions")
	flags.BoolVar(&l.useTLS, "kafka-tls", false, "with --kafka: connect with TLS")
	flags.StringVar(&l.tls.CAFile, "kafka-ca-file", "", "with --kafka: a PEM `FILE` of the certificates to trust")
	flags.StringVar(&l.tls.CertFile, "kafka-cert-file", "", "with --kafka: the PEM `FILE` of a client certificate")
	flags.StringVar(&l.tls.KeyFile, "kafka-key-file", "", "with --kafka: the PEM `FILE` of that certificate's key")
	flags.StringVar(&l.mechanism, "kafka-sasl", "", "with --kafka: log in with this `MECHANISM`, and variables such as $KAFKA_USERNAME and $KAFKA_PASSWORD")
	flags.StringVar(&l.kafka.ClientID, "kafka-client-id", "", "with --kafka: the client `ID`, if it is not tidemark")
	cmd.Example += fmt.Sprintf("\n%s --stream revenue --postgres \"$POSTGRES_URL\"", strings.SplitN(cmd.Example, "\n", 2)[0])
	l.commands = append(l.commands, cmd)
	return cmd
}

// chosenLedger returns which of postgres, kafka and mongodb the command was given, or "" if it is to read a file.
func (l *ledgerFlags) chosenLedger(cmd *cobra.Command, args []string) (ledger string, err error) {
	if !slices.Contains(l.commands, cmd) {
		return "", nil
	}
	given := cmd.Flags().Changed
	var ledgers []string
	for name, options := range ledgerOptions {
		if given(name) {
			ledgers = append(ledgers, name)
		} else if i := slices.IndexFunc(options, given); i >= 0 {
			return "", fmt.Errorf("--%s goes only with --%s", options[i], name)
		}
	}
	switch {
	case len(ledgers) == 0 && !given("stream"):
		return "", nil
	case l.stream == "":
		return "", errors.New("give --stream the name that the program passes to pipeline.Run")
	case len(ledgers) != 1:
		return "", errors.New("--stream needs exactly one of --postgres, --kafka and --mongodb, which says where its ledger is")
	case given("config") || len(args) > 0:
		return "", errors.New("--stream takes the place of a configuration file and of a sink's name, so give neither")
	}
	return ledgers[0], nil
}

// withProgramStream runs body with the stream that the flags name. That has no source, and its sink no projectors.
func (a *app) withProgramStream(ctx context.Context, ledger string, body func(context.Context, *setup, []string) error) error {
	if err := a.setUpLog(); err != nil {
		return err
	}
	env := &setup{}
	defer env.close()
	sink, err := a.ledger.open(ctx, env, ledger)
	if err != nil {
		return fmt.Errorf("--%s: %w", ledger, err)
	}
	name := a.ledger.stream
	env.streams = []stream{{name: name, sinkName: name, sink: sink, options: []pipeline.Option{pipeline.WithLogger(a.log)}}}
	a.inputValid = true
	return body(ctx, env, nil)
}

// errEmptyURL keeps an unset variable from leading to a client's default server.
var errEmptyURL = errors.New("the URL is empty; if it comes from a variable, set that")

func (l *ledgerFlags) open(ctx context.Context, env *setup, ledger string) (pipeline.Sink, error) {
	switch {
	case ledger == "kafka":
		return l.openKafka(env)
	case cmp.Or(l.postgres, l.mongodb) == "":
		return nil, errEmptyURL
	case ledger == "mongodb":
		return l.openMongoDB(env)
	}
	pool, err := connect.Postgres(ctx, withPasswordFrom(os.Getenv("POSTGRES_URL"), l.postgres), 1)
	if err != nil {
		return nil, err
	}
	env.closers = append(env.closers, func(context.Context) { pool.Close() })
	return postgres.New(pool), nil
}

// withPasswordFrom adds the password of a known URL to a given one that has none, if both name the same user on the
// same server. The commands that messages print have no password.
func withPasswordFrom(known, given string) string {
	from, fromErr := url.Parse(known)
	to, toErr := url.Parse(given)
	if fromErr != nil || toErr != nil || to.User == nil {
		return given
	}
	login := func(u *url.URL) [3]string {
		return [...]string{u.User.Username(), u.Hostname(), cmp.Or(u.Port(), "5432")}
	}
	if _, hasPassword := to.User.Password(); hasPassword || login(from) != login(to) || to.Query().Has("host") {
		return given
	}
	to.User = from.User
	return to.String()
}

func (l *ledgerFlags) openMongoDB(env *setup) (pipeline.Sink, error) {
	client, err := connect.MongoDB(l.mongodb)
	if err != nil {
		return nil, err
	}
	env.closers = append(env.closers, func(ctx context.Context) { _ = client.Disconnect(ctx) }) // the process is ending
	database := cmp.Or(l.database, databaseInURL(l.mongodb))
	if database == "" {
		return nil, errors.New("the URL names no database; give --database the one that the program passes to MongoLedger")
	}
	return atleastonce.MongoLedger(client.Database(database)), nil
}

// databaseInURL returns the database that a valid MongoDB URL names, if any. url.Parse rejects some lists of hosts.
func databaseInURL(mongoURL string) string {
	_, rest, _ := strings.Cut(mongoURL, "://")
	rest, _, _ = strings.Cut(rest, "?")
	_, escaped, _ := strings.Cut(rest, "/")
	database, _ := url.PathUnescape(escaped) // the driver has checked it
	return database
}

func (l *ledgerFlags) openKafka(env *setup) (pipeline.Sink, error) {
	var files *config.TLS
	if l.useTLS || l.tls != (config.TLS{}) {
		files = &l.tls
	}
	login, err := loginFromEnvironment(l.mechanism)
	if err != nil {
		return nil, err
	}
	cluster := l.kafka
	cluster.TLS, cluster.SASL, err = connect.Kafka(files, login)
	if err != nil {
		return nil, err
	}
	sink := kafka.New(cluster)
	env.closers = append(env.closers, func(context.Context) { sink.Close() })
	return sink, nil
}
