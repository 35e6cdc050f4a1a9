//go:build peers

package peers

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/servers"
	"github.com/tidemark-cdc/tidemark/internal/supervise"
)

const (
	connectVersion = "4.1.2"
	offsetsTopic   = "connect-offsets"
)

var plugins = map[string]string{
	format.Debezium:   "io.debezium:debezium-connector-mongodb:" + format.DebeziumVersion,
	format.MongoKafka: "org.mongodb.kafka:mongo-kafka-connect:2.0.1",
}

// worker is a Kafka Connect worker in distributed mode, which keeps its offsets in a topic.
type worker struct{ url string }

func startWorker(t *testing.T, brokers []string) worker {
	java, err := servers.Java(t.Context())
	must(t, err)
	jars, err := servers.MavenJars(t.Context(), "connect-"+connectVersion,
		"org.apache.kafka:connect-runtime:"+connectVersion, "org.slf4j:slf4j-simple:1.7.36")
	must(t, err)
	dir, pluginPath := t.TempDir(), t.TempDir()
	for name, coordinate := range plugins {
		plugin, err := servers.MavenJars(t.Context(), name, coordinate)
		must(t, err)
		must(t, os.CopyFS(filepath.Join(pluginPath, name), os.DirFS(plugin)))
		drivers, err := filepath.Glob(filepath.Join(plugin, "*.bson-[0-9]*"))
		must(t, err)
		for _, driver := range drivers {
			t.Logf("%s, with %s", coordinate, filepath.Base(driver))
		}
	}

	w := worker{url: "http://" + freeAddress(t)}
	var properties bytes.Buffer
	for name, value := range (settings{
		"bootstrap.servers": strings.Join(brokers, ","), "group.id": "connect", "listeners": w.url,
		"plugin.path": pluginPath, "plugin.discovery": "only_scan", "offset.flush.interval.ms": "1000",
		"key.converter":        "org.apache.kafka.connect.json.JsonConverter",
		"value.converter":      "org.apache.kafka.connect.json.JsonConverter",
		"offset.storage.topic": offsetsTopic, "offset.storage.replication.factor": "1", "offset.storage.partitions": "1",
		"status.storage.topic": "connect-status", "status.storage.replication.factor": "1", "status.storage.partitions": "1",
		"config.storage.topic": "connect-configs", "config.storage.replication.factor": "1",
	}) {
		fmt.Fprintf(&properties, "%s=%s\n", name, value)
	}
	config := filepath.Join(dir, "worker.properties")
	must(t, os.WriteFile(config, properties.Bytes(), 0o600))

	var log bytes.Buffer
	cmd := exec.Command(java, "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
		"-cp", filepath.Join(jars, "*"), "org.apache.kafka.connect.cli.ConnectDistributed", config)
	cmd.Stdout, cmd.Stderr = &log, &log
	process, err := supervise.Start(cmd, supervise.Options{})
	must(t, err)
	t.Cleanup(func() {
		if process.Kill(); t.Failed() {
			t.Logf("the worker's log:\n%.6000s", &log)
		}
	})
	await(t, "the worker's start", func() error {
		if process.Exited() {
			t.Fatal("the worker has exited")
		}
		_, err := w.call(t, http.MethodGet, "/health", nil)
		return err
	})
	return w
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	return listener.Addr().String()
}

func (w worker) call(t *testing.T, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(t.Context(), method, w.url+path, bytes.NewReader(body))
	must(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusBadRequest {
		err = fmt.Errorf("%s %s: %s", method, path, reply)
	}
	return reply, err
}

func (w worker) add(t *testing.T, name string, s settings) {
	body, err := json.Marshal(s)
	must(t, err)
	await(t, "the creation of "+name, func() error { // it is refused during a rebalance
		reply, err := w.call(t, http.MethodPut, "/connectors/"+name+"/config", body)
		if bytes.Contains(reply, []byte(`"error_code":400`)) {
			t.Fatal(err)
		}
		return err
	})
}

// failure returns the stack trace of the connector's task, if it has failed.
func (w worker) failure(t *testing.T, name string) string {
	var status struct{ Trace string }
	if reply, err := w.call(t, http.MethodGet, "/connectors/"+name+"/tasks/0/status", nil); err == nil {
		must(t, json.Unmarshal(reply, &status))
	}
	return status.Trace
}
