package servers

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
)

const (
	defaultKafkaVersion = "4.1.2"
	// Kafka's artifact leaves the choice of a logger open. This one starts
	// faster than Log4j and needs no file.
	kafkaLogger = "org.slf4j:slf4j-simple:1.7.36"
)

var (
	kafkaVersion = regexp.MustCompile(`^4\.\d+\.\d+$`)
	// quickJVM trades peak speed for a short start and little memory.
	quickJVM = []string{"-Xms128m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"}
)

// kafkaRelease is a version of Kafka in the cache, and the java that runs it.
type kafkaRelease struct{ java, jars string }

func findKafka(ctx context.Context, version string) (r kafkaRelease, err error) {
	version = cmp.Or(version, defaultKafkaVersion)
	if !kafkaVersion.MatchString(version) {
		return r, fmt.Errorf("%q is not a whole version of Kafka 4, such as %s", version, defaultKafkaVersion)
	}
	r.java, err = Java(ctx)
	if err != nil {
		return r, err
	}
	r.jars, err = MavenJars(ctx, "kafka-"+version, "org.apache.kafka:kafka_2.13:"+version, kafkaLogger)
	if err != nil {
		return r, err
	}
	if err := buildOnce(ctx, r.template(), func(work, result string) error { return r.format(ctx, work, result) }); err != nil {
		return r, fmt.Errorf("format a data folder for Kafka: %w", err)
	}
	return r, nil
}

func (r kafkaRelease) command(jvm []string, class string, args ...string) *exec.Cmd {
	return account{}.command(r.java, slices.Concat(jvm, []string{
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
		"-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-cp", filepath.Join(r.jars, "*"), class,
	}, args)...)
}

// template is a data folder fresh from Kafka's storage tool. Keeping it saves
// each broker the start of a second JVM.
func (r kafkaRelease) template() string { return filepath.Join(r.jars, "template") }

func (r kafkaRelease) format(ctx context.Context, work, result string) error {
	b := &broker{id: 1, ports: pickBrokerPorts(1)[0]}
	config := filepath.Join(work, "server.properties")
	if err := writeProperties(config, b.settings(result, []*broker{b})); err != nil {
		return err
	}
	_, err := run(ctx, r.command(quickJVM, "kafka.tools.StorageTool", "format", "--config", config, "--cluster-id="+newClusterID()), nil)
	return err
}

// newDataFolder makes dir what the storage tool would have made it.
func (r kafkaRelease) newDataFolder(dir, clusterID string, nodeID int) error {
	if err := os.CopyFS(dir, os.DirFS(r.template())); err != nil {
		return err
	}
	return writeProperties(filepath.Join(dir, "meta.properties"), map[string]string{
		"version": "1", "cluster.id": clusterID, "node.id": fmt.Sprint(nodeID),
	})
}

func newClusterID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return base64.RawURLEncoding.EncodeToString(id[:])
}
