//go:build upgrade

package scenarios

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// These tests run the release itself, which they build from git's history. They are not parallel, because they change
// which binary the helpers run.

var recording = flag.Bool("record", false, "write the release's fixtures")

// buildRelease returns a folder with the release's tidemark, and the program publisher built against it.
func buildRelease(t *testing.T) string {
	dir := t.TempDir()
	const script = `git -C ../.. archive "$1" | tar -x -C "$2" && cp -r testdata/release/publisher "$2/program" && cd "$2" &&
		go build -o tidemark ./cmd/tidemark && go build -o publisher ./program`
	if out, err := exec.Command("sh", "-c", script, "sh", release, dir).CombinedOutput(); err != nil {
		t.Fatalf("build the release %s: %v\n%s", release, err, out)
	}
	return dir
}

// withBinary calls do, and makes the commands that it starts use another binary.
func withBinary(other string, do func()) {
	own := binary
	defer func() { binary = own }()
	binary = other
	do()
}

func TestRollingDeploy(t *testing.T) {
	old := filepath.Join(buildRelease(t), "tidemark")
	e := newKafkaSinkEnv(t, integration.StartReplicaSet(t), integration.StartKafka(t))
	e.usePostgresSink(integration.StartPostgres(t))
	e.config.Start = ""
	const documents = 20
	e.insertRange(e.orders, 0, documents)
	changes := 0
	writeAndWait := func() {
		t.Helper()
		for id := range documents {
			e.update(e.orders, id, bson.M{"$inc": bson.M{"n": 1}})
		}
		changes += documents
		e.tidemark(0, "wait")
	}

	var first, second *integration.Process
	withBinary(old, func() {
		first = e.start()
		e.tidemark(0, "wait")
	})
	next := e.startStandby()
	writeAndWait()
	e.stop(first)
	writeAndWait()

	// An old process that finds the new one's ledger stands by, and then refuses to write.
	withBinary(old, func() { second = e.startStandby() })
	e.stop(next)
	e.update(e.orders, 0, bson.M{"$inc": bson.M{"n": 1}})
	changes++
	e.awaitExit(second, 4)
	e.wantText(second.Output(), "a newer tidemark wrote it")

	last := e.start()
	writeAndWait()
	e.stop(last)
	e.wantMirror(e.orders, "orders")
	e.wantOps("orders", map[string]int{"copy": documents, "update": changes})
	integration.Eventually(t, "both streams to count every change", func() error {
		for _, s := range e.statuses() {
			if !s.isCleanlyStopped(documents) || s.Applied != int64(changes) {
				return fmt.Errorf("the status is %+v, want %d copied and %d applied", s, documents, changes)
			}
		}
		return nil
	})
	if out := next.Output(); strings.Contains(out, "level=WARN") || strings.Contains(out, "level=ERROR") {
		t.Errorf("the new process has logged a warning or an error:\n%s", out)
	}
}

func TestRecordRelease(t *testing.T) {
	if !*recording {
		t.Fatal("this test replaces the fixtures, so it wants -record")
	}
	dir, r := buildRelease(t), newReleaseStreams(t, nil)
	e := r.tables
	e.insertRange(e.orders, 0, 5)
	e.insertInto("orders", bson.M{"_id": 9, "noise": randomBytes(3000)})
	for id := range releaseUsers {
		e.insertInto("users", bson.M{"_id": id, "n": 0, "pin": "1234"})
	}
	e.update(r.users, 1, bson.M{"$set": bson.M{"n": "one"}})

	withBinary(filepath.Join(dir, "tidemark"), func() {
		for _, stream := range []*env{r.tables, r.topics} {
			stream.config.CopyRate = 4
			p := stream.launch()
			stream.awaitStatus("some users to be copied", func(s status) bool { return s.Copied >= 14 && s.Parked == 1 })
			stream.stop(p)
		}
		r.fromKafka.runOnce()
	})
	publisher := integration.StartProcess(t, exec.Command(filepath.Join(dir, "publisher"), e.mongo.URL()))
	// The program publishes to its standard output, so these lines are its records.
	integration.Eventually(t, "ten users to be published", func() error {
		if records := publisher.Output(); !strings.Contains(records, "published copy 9") {
			return errors.New(records)
		}
		return nil
	})
	e.stop(publisher)
	var published string
	for _, match := range regexp.MustCompile(`published copy (\d+)`).FindAllStringSubmatch(publisher.Output(), -1) {
		published += match[1] + "\n"
	}

	e.update(r.users, 0, bson.M{"$set": bson.M{"n": 7}})
	e.remove(r.users, 2)
	e.remove(r.users, 39)
	e.insertRange(e.orders, 5, 6)

	image, err := servers.TakeMongoImage(t.Context(), e.db)
	e.must(err)
	mongodb, err := bson.MarshalExtJSON(image, true, false)
	e.must(err)
	kafka, err := json.Marshal(r.topics.topicImages())
	e.must(err)
	e.must(os.MkdirAll(fixture(""), 0o750))
	for name, text := range map[string]string{
		"mongodb.json":  strings.NewReplacer(`{"op":`, "\n"+`{"op":`, `{"lsid":`, "\n"+`{"lsid":`, `},{"_id":`, "},\n"+`{"_id":`).Replace(string(mongodb)) + "\n",
		"kafka.json":    strings.ReplaceAll(string(kafka), `{"Offset":`, "\n"+`{"Offset":`) + "\n",
		"postgres.sql":  e.dumpPostgres(),
		"published.txt": published,
	} {
		e.must(os.WriteFile(fixture(name), []byte(text), 0o600))
	}
}

// dumpPostgres returns plain SQL, without the comments, settings and psql commands that tie it to one version of
// Postgres.
func (e *env) dumpPostgres() string {
	postgres, err := servers.Find(e.t.Context(), "postgres", "")
	e.must(err)
	out, err := exec.Command(filepath.Join(filepath.Dir(postgres), "pg_dump"), "--inserts", "--no-owner", e.pg.URL()).Output()
	e.must(err)
	return regexp.MustCompile(`(?m)^(--.*|\\.*|SET .*|SELECT pg_catalog.set_config.*|)\n`).ReplaceAllString(string(out), "")
}

func (e *env) topicImages() (images []topicImage) {
	ctx, admin := e.t.Context(), e.kafkaAdmin
	topics, err := admin.ListTopics(ctx)
	e.must(err)
	for _, name := range topics.Names() {
		image := topicImage{Name: name, Config: map[string]*string{}}
		configs, err := admin.DescribeTopicConfigs(ctx, name)
		e.must(err)
		for _, c := range configs[0].Configs {
			if c.Source == kmsg.ConfigSourceDynamicTopicConfig {
				image.Config[c.Key] = c.Value
			}
		}
		for _, r := range e.kafka.Records(name) {
			record := recordImage{Offset: r.Offset, Transactional: r.Transaction >= 0, Key: string(r.Key)}
			if r.Value != nil {
				record.Value = new(string(r.Value))
			}
			for _, header := range r.Headers {
				record.Headers = append(record.Headers, kgo.RecordHeader(header))
			}
			image.Records = append(image.Records, record)
		}
		ends, err := admin.ListEndOffsets(ctx, name)
		e.must(err)
		image.End = ends[name][0].Offset
		images = append(images, image)
	}
	return images
}
