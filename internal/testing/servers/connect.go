package servers

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

// ConnectVersion is the release of Kafka Connect that StartConnect runs, which is also the brokers'.
const ConnectVersion = defaultKafkaVersion

// ConnectOptions configure a Kafka Connect worker.
type ConnectOptions struct {
	Brokers []string
	// Plugins are folders of jars, one for each connector, as MavenJars gives them.
	Plugins []string
	// JVM replaces the flags that trade the JVM's peak speed for a short start.
	JVM []string
	// Settings are more worker properties, by name.
	Settings map[string]string
}

// Connect is a Kafka Connect worker in distributed mode, alone in a group of its own.
type Connect struct {
	dir      *supervise.Dir
	worker   daemon
	settings map[string]string
}

// ConnectJars returns the folder of Kafka Connect's own jars, fetching them the first time.
func ConnectJars(ctx context.Context) (string, error) {
	return MavenJars(ctx, "connect-"+ConnectVersion, "org.apache.kafka:connect-runtime:"+ConnectVersion, kafkaLogger)
}

// StartConnect starts a worker and waits until it takes connectors.
func StartConnect(ctx context.Context, opts ConnectOptions) (*Connect, error) {
	dir, err := supervise.NewDir(os.TempDir(), "tidemark-connect-")
	if err != nil {
		return nil, err
	}
	c := &Connect{dir: dir}
	if err := c.start(ctx, opts); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Connect) start(ctx context.Context, opts ConnectOptions) error {
	java, err := Java(ctx)
	if err != nil {
		return err
	}
	jars, err := ConnectJars(ctx)
	if err != nil {
		return err
	}
	for _, plugin := range opts.Plugins {
		if err := os.CopyFS(c.dir.Path("plugins", filepath.Base(plugin)), os.DirFS(plugin)); err != nil {
			return fmt.Errorf("give Kafka Connect a plugin: %w", err)
		}
	}
	if opts.JVM == nil {
		opts.JVM = slices.Concat(quickJVM, []string{"-Xmx1g"})
	}
	config := c.dir.Path("worker.properties")
	c.worker = daemon{
		name: "Kafka Connect",
		command: func(int) *exec.Cmd {
			return account{}.command(java, slices.Concat(opts.JVM, []string{
				"-Djava.io.tmpdir=" + c.dir.Path(),
				"-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
				"-Dorg.slf4j.simpleLogger.log.org.apache.kafka.connect.runtime.Connect=info",
				"-cp", filepath.Join(jars, "*"), "org.apache.kafka.connect.cli.ConnectDistributed", config,
			})...)
		},
		ready:   "Kafka Connect started",
		logPath: c.dir.Path("worker.log"),
		cleanup: supervise.Options{Dir: c.dir},
	}
	for range portAttempts {
		c.worker.port = freePort()
		c.configure(opts)
		if err = writeProperties(config, c.settings); err == nil {
			err = c.worker.launch(ctx)
		}
		if !errors.Is(err, errPortTaken) {
			break
		}
	}
	if err != nil {
		return err
	}
	return c.retryRequest(ctx, http.MethodGet, "/health", nil)
}

func (c *Connect) configure(opts ConnectOptions) {
	const converter = "org.apache.kafka.connect.json.JsonConverter"
	group := "connect-" + strings.ToLower(rand.Text()[:6])
	c.settings = map[string]string{
		"bootstrap.servers": strings.Join(opts.Brokers, ","), "group.id": group, "listeners": "http://" + address(c.worker.port),
		"plugin.path": c.dir.Path("plugins"), "plugin.discovery": "only_scan",
		"key.converter": converter, "value.converter": converter,
		"offset.storage.topic": group + "-offsets", "offset.storage.replication.factor": "1", "offset.storage.partitions": "1",
		"status.storage.topic": group + "-status", "status.storage.replication.factor": "1", "status.storage.partitions": "1",
		"config.storage.topic": group + "-configs", "config.storage.replication.factor": "1",
	}
	maps.Copy(c.settings, opts.Settings)
}

// Settings returns every property that the worker was given.
func (c *Connect) Settings() map[string]string { return maps.Clone(c.settings) }

// PID returns the id of the worker's process.
func (c *Connect) PID() int { return c.worker.proc.PID() }

// Close stops the worker. Its topics stay.
func (c *Connect) Close() error {
	c.worker.kill()
	return c.dir.Remove()
}
