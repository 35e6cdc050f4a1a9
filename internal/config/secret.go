package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/textfile"
)

const redacted = "[hidden]"

// Secret is text that may contain a password. It prints, logs and marshals as "[hidden]". Package fmt calls no methods
// on an unexported field, so do not print a struct that keeps a Secret in one.
type Secret string

// Reveal returns the text itself.
func (s Secret) Reveal() string { return string(s) }

// String hides the text.
func (Secret) String() string { return redacted }

// Format hides the text from every verb of package fmt, including %#v and a wrong one such as %d.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText hides the text from encoding/json, log/slog and other encoders.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }

const (
	maxSecretSize = 64 << 10

	wantSecretFile = "the path of a file that contains only the secret"
)

// secretBytes reads a secret that is given as a single value or as {file: PATH}. It returns both the raw bytes and the
// decoded text, which differ only for a file that begins with a byte order mark.
func (f field) secretBytes(expected string) (raw, text string, ok bool) {
	if f.node.Kind != yaml.MappingNode {
		text, ok = f.text(expected)
		return text, text, ok
	}
	f.decode(required("file", wantSecretFile, func(f field) {
		path, given := f.text(wantSecretFile)
		if !given {
			return
		}
		data, err := textfile.ReadRaw(path, maxSecretSize)
		raw, text = string(data), string(textfile.Decode(data))
		switch {
		case err != nil: // Unwrap drops the path, because people paste the secret itself there
			f.fail(fmt.Sprint("cannot be read: ", errors.Unwrap(err)), wantSecretFile)
		case text == "":
			f.fail("names an empty file", wantSecretFile)
		case len(data) > maxSecretSize:
			f.fail("names a file of more than 64 KiB", wantSecretFile)
		default:
			ok = true
		}
	}))
	f.resolvesTo(raw)
	return raw, text, ok
}

// secretText reads a secret that must be text: a URL or a password.
func (f field) secretText(expected string) (string, bool) {
	_, text, ok := f.secretBytes(expected)
	if ok && strings.ContainsRune(text, 0) {
		f.fail("contains a NUL, as UTF-16 without a byte order mark does", "text in UTF-8, or UTF-16 with a byte order mark")
		return "", false
	}
	return text, ok
}

func (f field) url(expected string, form *regexp.Regexp) Secret {
	text, ok := f.secretText(expected)
	text = strings.TrimSpace(text) // a secret from a file often ends in a line break
	if ok && !form.MatchString(text) {
		f.fail("has an unknown form", expected)
	}
	f.resolvesTo(text, filesNamedIn(text)...)
	return Secret(text)
}

// blankLines matches the line break that a password from a file often ends in, and any blank lines after it.
var blankLines = regexp.MustCompile(`[\r\n]\s*$`)

// password keeps the spaces at the end of the password's own line, because they may be a part of it.
func (f field) password() Secret {
	const expected = "a password"
	text, ok := f.secretText(expected)
	text = blankLines.ReplaceAllString(text, "")
	if ok && text == "" {
		f.fail("is empty", expected)
	}
	return Secret(text)
}

// maskKey reads a key, which may be binary: it is the file's raw bytes, including any byte order mark, without the line
// breaks at their end. asText is the decoded file if that differs, which is how the first release read the key.
func (f field) maskKey() (key, asText Secret) {
	const expected = "a secret key"
	raw, text, ok := f.secretBytes(expected)
	key, asText = Secret(strings.TrimRight(raw, "\r\n")), Secret(strings.TrimRight(text, "\r\n"))
	if ok && asText == "" { // a byte order mark alone does not count as a key
		f.fail("is empty", expected)
	}
	if asText == key {
		return key, ""
	}
	return key, asText
}
