package kafka_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

// logins returns a configuration for each mechanism.
func (r *rig) logins(password string) (configs []kafka.Config) {
	login, roots := r.cluster.Login(), x509.NewCertPool()
	pem, err := os.ReadFile(login.CAFile)
	r.must(err)
	roots.AppendCertsFromPEM(pem)
	mechanisms := []sasl.Mechanism{plain.Mechanism{Username: login.User, Password: password}}
	for _, algorithm := range []scram.Algorithm{scram.SHA256, scram.SHA512} {
		mechanism, err := scram.Mechanism(algorithm, login.User, password)
		r.must(err)
		mechanisms = append(mechanisms, mechanism)
	}
	for _, mechanism := range mechanisms {
		configs = append(configs, kafka.Config{Brokers: login.Brokers, TLS: &tls.Config{RootCAs: roots}, SASL: mechanism, Partitions: 1})
	}
	return configs
}

func badLoginsNameTheRemedy(r *rig) {
	const password = "not-the-password"
	want := func(config kafka.Config, cause recovery.Cause, words ...string) {
		r.Helper()
		_, err := r.sink(config).Read(r.Context(), r.name)
		r.must(isFault(err, cause, words...))
		if strings.Contains(err.Error(), password) {
			r.Fatalf("the password shows in: %v", err)
		}
	}
	configs := r.logins(password)
	for _, config := range configs {
		want(config, recovery.SinkRefused, "username and password", config.SASL.Name())
	}
	c := configs[0]
	want(kafka.Config{Brokers: c.Brokers, TLS: &tls.Config{RootCAs: x509.NewCertPool()}, SASL: c.SASL}, recovery.SinkRefused, "ca_file")
	want(kafka.Config{Brokers: c.Brokers, SASL: c.SASL}, recovery.SinkUnreachable, "tls")
	want(kafka.Config{Brokers: c.Brokers, TLS: c.TLS}, recovery.SinkUnreachable, "sasl")
	want(kafka.Config{SASL: c.SASL}, recovery.SinkRefused, "remove sasl")
	link := r.cluster.Link()
	link.Cut()
	want(kafka.Config{Brokers: link.Brokers()}, recovery.SinkUnreachable, link.Brokers()[0])
}

func TestClusterWithoutTransactionsIsOfferedAtLeastOnce(t *testing.T) {
	r := newRig(t, integration.StartKafka(t, integration.KafkaSetting("transaction.state.log.replication.factor", "3")), nil, "s")
	lease, err := r.sink(kafka.Config{}).Acquire(t.Context(), r.bid("a", time.Minute))
	r.must(err)
	integration.Eventually(t, "the advice to do without transactions", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		return isFault(lease.Fence(ctx), recovery.SinkFailed, "transaction.state.log.replication.factor", "delivery: at-least-once")
	})
	r.must(lease.Release(t.Context(), nil))
	r.must(commit(t.Context(), r.hold(r.sink(kafka.Config{AtLeastOnce: true}), "a", time.Minute), "k", 2))
	r.wantKeys("k")
}

// command is one command of a script. It holds the values of each flag.
type command map[string][]string

// commands runs a script against stand-ins for Kafka's tools, which print their arguments.
func commands(script, dir string, env ...string) (all []command, err error) {
	for _, tool := range []string{"kafka-topics.sh", "kafka-acls.sh"} {
		if err := os.WriteFile(filepath.Join(dir, tool), []byte("#!/bin/sh\nprintf '%s\\t' \"$@\"; echo\n"), 0o700); err != nil {
			return nil, err
		}
	}
	cmd := exec.Command("sh", "-c", script)
	cmd.Env = append([]string{"PATH=" + dir}, env...)
	out, err := cmd.Output()
	for line := range strings.Lines(string(out)) {
		c, words := command{}, strings.Split(line, "\t")
		for i, word := range words[:len(words)-1] {
			if strings.HasPrefix(word, "--") {
				c[word] = append(c[word], words[i+1])
			}
		}
		all = append(all, c)
	}
	return all, err
}

func (r *rig) grant(c command, operations ...string) {
	r.Helper()
	acl := kadm.NewACLs().Allow(c["--allow-principal"]...).MaybeTopics(c["--topic"]...).MaybeTransactionalIDs(c["--transactional-id"]...)
	acl.ResourcePatternType(kadm.ACLPatternLiteral)
	if c["--resource-pattern-type"] != nil {
		acl.ResourcePatternType(kadm.ACLPatternPrefixed)
	}
	for _, name := range operations {
		var operation kadm.ACLOperation
		r.must(operation.UnmarshalText([]byte(name)))
		results, err := r.admin.CreateACLs(r.Context(), acl.Operations(operation))
		r.must(err)
		r.must(results[0].Err)
	}
}

// wantMissingWriteFound checks that Check reports a missing Write. The topic r.name must exist, and the user must
// have its other ACLs.
func (r *rig) wantMissingWriteFound(config kafka.Config) {
	source := oneCollection{pipeline.Namespace{Database: r.name}} // With no collection, the topic has the database's name.
	remarks, err := pipeline.Check(r.Context(), r.name, source, r.sink(config, kafka.Bridge(kafka.BridgeConfig{})))
	r.must(err)
	if last := remarks[len(remarks)-1]; last.Severity != pipeline.SeverityProblem || !strings.Contains(last.Remedy, "Grant the user Write on the topic "+r.name) {
		r.Fatalf("check has found %+v", remarks)
	}
}

// oneCollection is a source that can only be checked. It has one collection, which needs call orders.
type oneCollection struct{ ns pipeline.Namespace }

type checkedFeed struct {
	pipeline.Feed
	ns pipeline.Namespace
}

func (s oneCollection) Feed(pipeline.Request) (pipeline.Feed, error) {
	return checkedFeed{ns: s.ns}, nil
}

func (f checkedFeed) Check(_ context.Context, c *pipeline.Checkup) { c.Collections["orders"] = f.ns }

// scriptGrantsEnough grants the script's ACLs one by one, and checks that each error names the ACL that is missing.
func scriptGrantsEnough(r *rig) {
	ctx, login := r.Context(), r.cluster.Login()
	configs := r.logins(login.Password)
	s := r.sink(configs[0])
	script, err := commands(s.Script(r.name), r.TempDir(), "PRINCIPAL=User:"+login.User, "TOPIC_PREFIX="+r.name)
	r.must(err)
	create, ledger, id, topics := script[0], script[1], script[2], script[3]
	wantDenied := func(try func() error, words ...string) {
		r.Helper()
		integration.Eventually(r, "the denial", func() error { return isFault(try(), recovery.SinkRefused, words...) })
	}

	wantDenied(func() error { return s.Create(ctx, r.name) }, "Grant the user Describe", r.checkpointTopic())
	r.grant(ledger, ledger["--operation"]...)
	wantDenied(func() error { return s.Create(ctx, r.name) }, "Grant the user Create on the topic "+r.checkpointTopic())
	r.createTopic(create["--topic"][0], 1, create["--config"]...)
	integration.Eventually(r, "the topic", func() error { return s.Create(ctx, r.name) })

	lease, err := s.Acquire(ctx, r.bid("a", time.Minute))
	r.must(err)
	wantDenied(func() error { return lease.Fence(ctx) }, "Write on the transactional id tidemark."+r.name, "delivery: at-least-once")
	r.must(lease.Release(ctx, nil))
	atLeastOnce := configs[0]
	atLeastOnce.AtLeastOnce = true
	r.must(r.hold(r.sink(atLeastOnce), "a", time.Minute).Release(ctx, nil)) // The advice works.

	r.grant(id, id["--operation"]...)
	lease, err = s.Acquire(ctx, r.bid("a", time.Minute))
	r.must(err)
	integration.Eventually(r, "the fence", func() error { return lease.Fence(ctx) })
	r.must(lease.Rewrite(ctx, checkpoint.Ledger{laneAt(1)}, checkpoint.Ledger{laneAt(2)}, nil))
	publish := func() error {
		r.must(lease.Fence(ctx))
		return commit(ctx, lease, "k", 3)
	}
	wantDenied(publish, "Grant the user Describe", r.name)
	r.grant(topics, "Describe")
	wantDenied(publish, "Grant the user Create on the topic "+r.name)
	r.grant(topics, "Create")
	wantDenied(publish, "Grant the user DescribeConfigs on the topic "+r.name)
	r.grant(topics, "DescribeConfigs")
	wantDenied(publish, "Grant the user Write on the topic "+r.name)
	r.wantMissingWriteFound(configs[0])
	r.must(lease.Release(ctx, nil))

	// The script's ACLs are enough by themselves, on topics that have had no other grant.
	script, err = commands(s.Script(r.name), r.TempDir(), "PRINCIPAL=User:"+login.User, "TOPIC_PREFIX=granted.")
	r.must(err)
	r.grant(script[3], script[3]["--operation"]...)
	for i, config := range configs {
		lease := r.hold(r.sink(config, echo("granted.orders")), "a", time.Minute)
		integration.Eventually(r, "a commit", func() error {
			r.must(lease.Fence(ctx))
			return commit(ctx, lease, config.SASL.Name(), 4+i)
		})
		r.must(lease.Release(ctx, nil))
	}
	if records := r.cluster.Records("granted.orders"); len(records) != len(configs) {
		r.Fatalf("%d mechanisms wrote %d records", len(configs), len(records))
	}
}
