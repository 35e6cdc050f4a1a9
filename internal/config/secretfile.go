package config

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxSecretSize = 64 << 10

	wantSecretFile = "the path of a file that holds the secret alone"
)

// secretBytes reads a key that is a single value or {file: PATH}. It returns the secret as it is, and as text.
// The two differ only for a file that begins with a byte order mark.
func (f field) secretBytes(expected string) (raw, text string, ok bool) {
	if f.node.Kind != yaml.MappingNode {
		text, ok = f.text(expected)
		return text, text, ok
	}
	f.decode(required("file", wantSecretFile, func(f field) {
		if path, given := f.text(wantSecretFile); given {
			var found *flaw
			raw, text, found = readSecret(path)
			ok = f.report(found)
		}
	}))
	return raw, text, ok
}

// secretText reads a URL or a password, which Windows tools may have saved as UTF-16.
func (f field) secretText(expected string) (string, bool) {
	_, text, ok := f.secretBytes(expected)
	if ok && strings.ContainsRune(text, 0) {
		f.fail("holds a NUL, as UTF-16 without a byte order mark does", "text in UTF-8")
		return "", false
	}
	return text, ok
}

// maskKey reads a key, which need not be text. It also returns the key as text, if that is another.
func (f field) maskKey() (key, asText Secret) {
	const expected = "a secret key"
	raw, text, ok := f.secretBytes(expected)
	key, asText = Secret(trimLineBreaks(raw)), Secret(trimLineBreaks(text))
	if ok && asText == "" { // a byte order mark alone is no secret
		f.fail("is empty", expected)
	}
	if asText == key {
		return key, ""
	}
	return key, asText
}

// trimLineBreaks drops the line break that a secret from a file often ends in.
func trimLineBreaks(secret string) string { return strings.TrimRight(secret, "\r\n") }

// readSecret leaves the path out of its flaw, because people paste the secret itself there.
func readSecret(path string) (raw, text string, _ *flaw) {
	file, err := os.Open(path)
	var data []byte
	if err == nil {
		defer file.Close() //nolint:errcheck // nothing was written
		data, err = io.ReadAll(io.LimitReader(file, maxSecretSize+1))
	}
	if err == nil {
		text, _, err = transform.String(unicode.BOMOverride(transform.Nop), string(data))
	}
	if onPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = onPath.Err
	}
	switch {
	case err != nil:
		return "", "", &flaw{"cannot be read: " + err.Error(), wantSecretFile}
	case text == "":
		return "", "", &flaw{"names an empty file", wantSecretFile}
	case len(data) > maxSecretSize:
		return "", "", &flaw{"names a file of more than 64 KiB", wantSecretFile}
	}
	return string(data), text, nil
}
