// Package textfile reads the files that people give to the binary, such as its configuration, secrets and PEM files.
package textfile

import (
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadRaw returns a file's bytes. It stops one byte after limit, so that the caller can reject a file that is too large.
func ReadRaw(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // nothing was written
	return io.ReadAll(io.LimitReader(file, limit+1))
}

// Decode returns a file's text as UTF-8 without a byte order mark. Windows tools often save a file with such a mark, or
// as UTF-16. Data that does not begin with a mark is returned unchanged.
func Decode(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // malformed UTF-16 gives U+FFFD, not an error
	return text
}
