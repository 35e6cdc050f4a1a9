//go:build upgrade

package scenarios

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// These tests run the release itself, which they build from git's history. They do not run beside others, because
// they change which binary the scenarios drive.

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

// with has the commands that do starts use another binary.
func with(other string, do func()) {
	own := binary
	defer func() { binary = own }()
	binary = other
	do()
}

func TestRollingDeploy(t *testing.T) {
	old := filepath.Join(buildRelease(t), "tidemark")
	b := newBridge(t, integration.StartKafka(t))
	b.pg = integration.StartPostgres(t)
	b.file.Start, b.file.PostgresURL, b.file.Lanes, b.file.Tables = "", b.pg.URL(), 1, map[string]string{"orders": "orders"}
	const documents = 20
	b.insert(b.orders, 0, documents)
	changes := 0
	flows := func() {
		t.Helper()
		for id := range documents {
			b.update(b.orders, id, bson.M{"$inc": bson.M{"n": 1}})
		}
		changes += documents
		b.tidemark(0, "wait")
	}

	var first, second *integration.Process
	with(old, func() {
		first = b.start()
		b.tidemark(0, "wait")
	})
	next := b.launch()
	next.WaitForOutput("standing by")
	flows()
	b.stop(first)
	flows()

	// An old process that finds the new one's ledger stands by, and then refuses to write.
	with(old, func() { second = b.launch() })
	second.WaitForOutput("standing by")
	b.stop(next)
	b.update(b.orders, 0, bson.M{"$inc": bson.M{"n": 1}})
	changes++
	b.wantExit(second, second.Wait(), 4)
	b.wantText(second.Output(), "a newer tidemark wrote it")

	last := b.start()
	flows()
	b.stop(last)
	b.wantMirror(b.orders, "orders")
	b.wantOps("orders", map[string]int{"copy": documents, "update": changes})
	for _, s := range b.statuses() {
		b.wantUpgraded(s, documents)
		if s.Applied != int64(changes) {
			t.Errorf("%s has applied %d changes, want %d", s.Name, s.Applied, changes)
		}
	}
	if out := next.Output(); strings.Contains(out, "level=WARN") || strings.Contains(out, "level=ERROR") {
		t.Errorf("the new process has complained:\n%s", out)
	}
}

func TestRecordRelease(t *testing.T) {
	if !*recording {
		t.Fatal("this test replaces the fixtures, so it wants -record")
	}
	dir, r := buildRelease(t), newReleaseStreams(t, nil)
	w := r.tables
	w.insert(w.orders, 0, 5)
	w.put("orders", bson.M{"_id": 9, "noise": noise(3000)})
	for id := range releaseUsers {
		w.put("users", bson.M{"_id": id, "n": 0, "pin": "1234"})
	}
	w.update(r.users, 1, bson.M{"$set": bson.M{"n": "one"}})

	with(filepath.Join(dir, "tidemark"), func() {
		for _, stream := range []*world{r.tables, r.topics.world} {
			stream.file.CopyRate = 4
			p := stream.launch()
			stream.awaitStatus("some users to be copied", func(s status) bool { return s.Copied >= 14 && s.Parked == 1 })
			stream.stop(p)
		}
		r.fromKafka.once()
	})
	publisher := integration.StartProcess(t, exec.Command(filepath.Join(dir, "publisher"), w.mongo.URL()))
	publisher.WaitForOutput("published copy 9")
	w.stop(publisher)
	var published string
	for _, match := range regexp.MustCompile(`published copy (\d+)`).FindAllStringSubmatch(publisher.Output(), -1) {
		published += match[1] + "\n"
	}

	w.update(r.users, 0, bson.M{"$set": bson.M{"n": 7}})
	w.remove(r.users, 2)
	w.remove(r.users, 39)
	w.insert(w.orders, 5, 6)

	image, err := servers.TakeMongoImage(t.Context(), w.db)
	w.must(err)
	mongodb, err := bson.MarshalExtJSON(image, true, false)
	w.must(err)
	kafka, err := json.Marshal(r.topics.topicImages())
	w.must(err)
	w.must(os.MkdirAll(fixture(""), 0o750))
	for name, text := range map[string]string{
		"mongodb.json":  strings.NewReplacer(`{"op":`, "\n"+`{"op":`, `{"lsid":`, "\n"+`{"lsid":`, `},{"_id":`, "},\n"+`{"_id":`).Replace(string(mongodb)) + "\n",
		"kafka.json":    strings.ReplaceAll(string(kafka), `{"Offset":`, "\n"+`{"Offset":`) + "\n",
		"postgres.sql":  w.dump(),
		"published.txt": published,
	} {
		w.must(os.WriteFile(fixture(name), []byte(text), 0o600))
	}
}

// dump returns plain SQL, without the comments, settings and psql commands that tie it to one version of Postgres.
func (w *world) dump() string {
	postgres, err := servers.Find(w.t.Context(), "postgres", "")
	w.must(err)
	out, err := exec.Command(filepath.Join(filepath.Dir(postgres), "pg_dump"), "--inserts", "--no-owner", w.pg.URL()).Output()
	w.must(err)
	return regexp.MustCompile(`(?m)^(--.*|\\.*|SET .*|SELECT pg_catalog.set_config.*|)\n`).ReplaceAllString(string(out), "")
}

func (b *bridge) topicImages() (images []topicImage) {
	ctx, admin := b.t.Context(), kadm.NewClient(b.producer())
	topics, err := admin.ListTopics(ctx)
	b.must(err)
	for _, name := range topics.Names() {
		image := topicImage{Name: name, Config: map[string]*string{}}
		configs, err := admin.DescribeTopicConfigs(ctx, name)
		b.must(err)
		for _, c := range configs[0].Configs {
			if c.Source == kmsg.ConfigSourceDynamicTopicConfig {
				image.Config[c.Key] = c.Value
			}
		}
		for _, r := range b.kafka.Records(name) {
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
		b.must(err)
		image.End = ends[name][0].Offset
		images = append(images, image)
	}
	return images
}
