package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func parseWithSecretFiles(t *testing.T, files map[string]string) (*File, error) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Parse("f", []byte(`name: shop
source: {mongodb: {url: {file: "${DIR}/mongodb"}, database: shop}}
sinks:
  a: {postgres: {url: {file: "${DIR}/postgres"}, mask_key: {file: "${DIR}/key"}, tables: {orders: {}}}}
  b: {kafka: {brokers: "k:1", sasl: {mechanism: plain, username: u, password: {file: "${DIR}/SECRET"}}}}
`), func(string) (string, bool) { return dir, true })
}

func TestEverySecretCanComeFromAFile(t *testing.T) {
	f, err := parseWithSecretFiles(t, map[string]string{
		"mongodb": "\ufeffmongodb://u:p@m\r\n", "postgres": "host=p password=${X}\n", "key": "\x80\x00 key \n", "SECRET": "\xff\xfep\x00w\x00\r\x00\n\x00",
	})
	if err != nil {
		t.Fatal(err)
	}
	for want, got := range map[string]Secret{
		"mongodb://u:p@m": f.Source.MongoDB.URL, "host=p password=${X}": f.Sinks[0].Postgres.URL,
		"\x80\x00 key ": f.Sinks[0].Postgres.MaskKey, "pw": f.Sinks[1].Kafka.SASL.Password,
	} {
		if got.Reveal() != want {
			t.Errorf("got %q, want %q", got.Reveal(), want)
		}
	}
}

func TestBadSecretFilesAreNamedByTheirKeys(t *testing.T) {
	_, err := parseWithSecretFiles(t, map[string]string{"mongodb": "SECRET", "postgres": strings.Repeat("SECRET", 20_000), "key": "\r\n"})
	if err == nil || strings.Contains(err.Error(), "SECRET") {
		t.Fatalf("got %v", err)
	}
	for _, want := range []string{
		"f:2: source.mongodb.url: has an unknown form", "f:4: sinks.a.postgres.url.file: names a file of more than 64 KiB",
		"f:4: sinks.a.postgres.mask_key: is empty", "f:5: sinks.b.kafka.sasl.password.file: cannot be read: no such file or directory",
	} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%q is missing from:\n%v", want, err)
		}
	}
}

func TestAMaskKeyIsTheRawBytesOfItsFile(t *testing.T) {
	files := map[string]string{"mongodb": "mongodb://m", "postgres": "host=p", "SECRET": "pw"}
	for key, asText := range map[string]string{"\xff\xfek\x00\r\x00\n\x00": "k", "\xfe\xff\x00k": "k", "\ufeffk": "k", "\xff\xfe\x00\xd8!": "\ufffd\ufffd", "\xffk": ""} {
		files["key"] = key
		f, err := parseWithSecretFiles(t, files)
		if err != nil {
			t.Fatalf("%q: %v", key, err)
		}
		if p := f.Sinks[0].Postgres; p.MaskKey.Reveal() != key || p.MaskKeyAsText.Reveal() != asText {
			t.Errorf("%q gave the key %q, and as text %q", key, p.MaskKey.Reveal(), p.MaskKeyAsText.Reveal())
		}
	}

	files["key"], files["SECRET"] = "\xff\xfe\r\x00\n\x00", "p\x00w\x00"
	_, err := parseWithSecretFiles(t, files)
	if err == nil || !strings.Contains(err.Error(), "mask_key: is empty") || !strings.Contains(err.Error(), "password: contains a NUL") {
		t.Errorf("an empty line in UTF-16 as a key, and a password in UTF-16 without its mark, gave %v", err)
	}
}

func TestBlankLinesAfterAPasswordAreIgnored(t *testing.T) {
	f, err := parseWithSecretFiles(t, map[string]string{"mongodb": "mongodb://m", "postgres": "host=p", "key": "k", "SECRET": "p w \r\n \t\r\n  "})
	if err != nil || f.Sinks[1].Kafka.SASL.Password != "p w " {
		t.Errorf("got another password, or %v", err)
	}
}
