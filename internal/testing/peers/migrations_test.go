//go:build peers

package peers

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Each connector's settings go to Kafka Connect and to init --from-connector, and both sides read the same changes.
func TestInitGivesTheRecordsOfTheRealConnectors(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "tidemark")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, "../../../cmd/tidemark").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	db, url := startDatabase(t)
	theirBrokers, ourBrokers := startBroker(t), startBroker(t)
	w := startWorker(t, theirBrokers)

	// Both sides can be told to start at a whole second.
	start := time.Now().Truncate(time.Second).Add(time.Second)
	time.Sleep(time.Until(start))
	writeForMigrations(t, db)

	connectors := migrations(url, start)
	for name, s := range connectors {
		must(t, w.Add(t.Context(), name, s))
	}
	for _, name := range slices.Sorted(maps.Keys(connectors)) {
		t.Run(name, func(t *testing.T) {
			migrate(t, binary, name, connectors[name], "MONGODB_URL="+url, "KAFKA_BROKERS="+strings.Join(ourBrokers, ","))
			ours := readTopics(t, ourBrokers, name+".")
			var theirs topics
			await(t, "the connector's last record", func() error {
				must(t, w.Failure(t.Context(), name))
				theirs = readTopics(t, theirBrokers, name+".")
				if !theirs.hasLastRecord() {
					return fmt.Errorf("it has written to %d topics", len(theirs))
				}
				return nil
			})
			theirs = readTopics(t, theirBrokers, name+".") // The first reading may have seen one topic before another.
			if connectors[name]["snapshot.mode"] == "initial" {
				theirs, ours = unordered(theirs), unordered(ours)
			}
			t.Logf("%d records compared", compare(t, theirs, ours))
			must(t, w.Remove(t.Context(), name))
		})
	}
}

// migrate does what a user does: it lets init print the file, which must leave no setting, and runs that file.
func migrate(t *testing.T, binary, name string, s settings, variables ...string) {
	dir := t.TempDir()
	tidemark := func(input []byte, args ...string) []byte {
		var stderr bytes.Buffer
		cmd := exec.CommandContext(t.Context(), binary, args...)
		cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stderr = dir, append(os.Environ(), variables...), bytes.NewReader(input), &stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("tidemark %s: %v\n%s%s", args[0], err, out, &stderr)
		}
		return out
	}
	request, err := json.Marshal(struct {
		Name   string   `json:"name"`
		Config settings `json:"config"`
	}{name, s})
	must(t, err)
	file := tidemark(request, "init", "--from-connector", "-")
	must(t, os.WriteFile(filepath.Join(dir, "tidemark.yaml"), file, 0o600))
	tidemark(nil, "run", "--once")
}

func (all topics) hasLastRecord() bool {
	for _, records := range all {
		if slices.ContainsFunc(records, func(r *kgo.Record) bool { return bytes.Contains(r.Value, []byte(lastText)) }) {
			return true
		}
	}
	return false
}
