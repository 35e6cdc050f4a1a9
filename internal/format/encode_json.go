package format

import (
	"strconv"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// quoter appends a JSON string. The formats differ in what they escape.
type quoter func(dst []byte, s string) []byte

func appendString(dst []byte, s string) []byte { return bsonjson.AppendString(dst, []byte(s)) }

func appendConnectString(dst []byte, s string) []byte {
	return bsonjson.AppendJacksonString(dst, []byte(s))
}

func appendPaths(dst []byte, paths []string, quote quoter) []byte {
	dst = append(dst, '[')
	for i, path := range paths {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = quote(dst, path)
	}
	return append(dst, ']')
}

// appendTruncations appends a JSON array. Each item starts with opening, which must end in the name of the path's
// member.
func appendTruncations(dst []byte, cuts []pipeline.Truncation, opening string, quote quoter) []byte {
	dst = append(dst, '[')
	for i, cut := range cuts {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = quote(append(dst, opening...), cut.Path)
		dst = append(strconv.AppendInt(append(dst, `,"size":`...), int64(cut.Size), 10), '}')
	}
	return append(dst, ']')
}
