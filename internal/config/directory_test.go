package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func writeFiles(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func pipelineText(name, table string) string {
	return "name: " + name + "\nsource: {mongodb: {url: 'mongodb://m', database: shop}}\n" +
		"sinks: {a: {postgres: {url: 'postgres://p', tables: {" + table + ": {from: orders}}}}}\n"
}

func TestDirectoryIsReadAsAConfigMapMountsIt(t *testing.T) {
	dir := t.TempDir()
	writeFiles(t, dir, map[string]string{
		"..2026_01_02/a.yaml": pipelineText("a", "a"), "b.yml": pipelineText("b", "b") + "http: 127.0.0.1:9464\n",
		".a.yaml.swp": "?", ".hidden.yaml": "?", "a.yaml~": "?", "#a.yaml#": "?", "a.yaml.bak": "?", "old.yaml/c.yaml": "?", "README.md": "?",
	})
	for link, target := range map[string]string{"..data": "..2026_01_02", "a.yaml": "..data/a.yaml", ".#a.yaml": "someone@host.1"} {
		if err := os.Symlink(target, filepath.Join(dir, link)); err != nil {
			t.Fatal(err)
		}
	}
	set, err := LoadSet(dir)
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, file := range set.Files {
		names = append(names, file.Name)
	}
	if !slices.Equal(names, []string{"a", "b"}) || set.HTTP != "127.0.0.1:9464" || !set.Directory {
		t.Errorf("got the pipelines %q, and %+v", names, set)
	}
	if err := os.Remove(filepath.Join(dir, "..data")); err != nil {
		t.Fatal(err)
	}
	if _, err := LoadSet(dir); err == nil || !strings.Contains(err.Error(), "a.yaml") {
		t.Errorf("a link that leads nowhere gives %v", err)
	}
}

func TestDirectoryThatCannotRunIsRefused(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"has no configuration file":                   {"notes.txt": ""},
		"b.yaml:1: name: is the same as at a.yaml:1":  {"a.yaml": pipelineText("a", "a"), "b.yaml": pipelineText("a", "b")},
		"b.yaml:3: names the same table":              {"a.yaml": pipelineText("a", "t"), "b.yaml": pipelineText("b", "public.t")},
		"b.yaml:4: http: differs from the address at": {"a.yaml": pipelineText("a", "a") + "http: :1", "b.yaml": pipelineText("b", "b") + "http: :2"},
		"\nb.yaml:1: the file is empty":               {"a.yaml": "", "b.yaml": ""},
	} {
		dir := t.TempDir()
		writeFiles(t, dir, files)
		if _, err := LoadSet(dir); err == nil || !strings.Contains(strings.ReplaceAll(err.Error(), dir+"/", ""), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestDigestChangesOnlyWithWhatAStreamDependsOn(t *testing.T) {
	const original = `name: shop
source: {mongodb: {url: "mongodb://m/?tlsCAFile=mongodb.pem", database: shop}}
sinks:
  tables:
    postgres:
      url: {file: url}
      tables:
        orders: {columns: {a: text, b: text}, where: {n: 1}}
        items: {}
  topics:
    kafka: {brokers: "k:1", tls: {ca_file: kafka.pem}, collections: [orders]}
`
	edit := func(pairs ...string) map[string]string {
		return map[string]string{"a.yaml": strings.NewReplacer(pairs...).Replace(original)}
	}
	for name, c := range map[string]struct {
		files   map[string]string
		changed []string
	}{
		"comments and quotes":   {edit("name: shop", "# A note.\nname: 'shop'"), nil},
		"the order of keys":     {edit("a: text, b: text", "b: text, a: text", "        items: {}\n", "", "        orders:", "        items: {}\n        orders:"), nil},
		"the page":              {edit("sinks:", "http: :9464\nsinks:"), nil},
		"a secret's last line":  {map[string]string{"url": "postgres://p?sslrootcert=postgres.pem\n"}, nil},
		"a column":              {edit("b: text", "b: bigint"), []string{"tables"}},
		"a filter's type":       {edit("n: 1", "n: '1'"), []string{"tables"}},
		"the lease":             {edit("sinks:", "lease: 5s\nsinks:"), []string{"tables", "topics"}},
		"a secret":              {map[string]string{"url": "postgres://other"}, []string{"tables", "tables' client"}},
		"Postgres' certificate": {map[string]string{"postgres.pem": "new"}, []string{"tables", "tables' client"}},
		"Kafka's certificate":   {map[string]string{"kafka.pem": "new"}, []string{"topics", "topics' client"}},
		"MongoDB's certificate": {map[string]string{"mongodb.pem": "new"}, []string{"tables", "tables' source", "topics", "topics' source"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			load := func(files map[string]string) *Set {
				writeFiles(t, ".", files)
				set, err := LoadSet("a.yaml")
				if err != nil {
					t.Fatal(err)
				}
				return set
			}
			before := load(map[string]string{
				"a.yaml": original, "url": "postgres://p?sslrootcert=postgres.pem", "postgres.pem": "old", "kafka.pem": "old", "mongodb.pem": "old",
			})
			var changed []string
			for i, sink := range load(c.files).Files[0].Sinks {
				was, is := before.Files[0].Sinks[i].Digests, sink.Digests
				for part, differs := range map[string]bool{
					"": was.Stream != is.Stream, "' client": was.SinkClient != is.SinkClient, "' source": was.SourceClient != is.SourceClient,
				} {
					if differs {
						changed = append(changed, sink.Name+part)
					}
				}
			}
			if slices.Sort(changed); !slices.Equal(changed, c.changed) {
				t.Errorf("%q changed, want %q", changed, c.changed)
			}
		})
	}
}
