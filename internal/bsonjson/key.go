package bsonjson

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"slices"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// MaxKeySize is the size limit of a key, in bytes. A Postgres index entry holds about 2,700, which leaves room for
// other columns beside the key.
const MaxKeySize = 1024

const (
	objectIDKeySize = 2 * objectIDSize
	digestOffset    = MaxKeySize - 2*sha256.Size // where the SHA-256 starts in a truncated key
	truncationMark  = '#'

	// spillSize bounds the memory for building one key, in which each 16-byte decimal can grow to 6,000 digits.
	spillSize = 64 << 10
)

// AppendKey appends the text key of an _id to dst. Two keys are equal exactly when MongoDB considers the _ids equal
// under the simple collation. A key is valid UTF-8 without NUL, of at most MaxKeySize bytes. After an error, AppendKey
// returns dst unchanged.
//
// Keys are stored in users' tables, so these rules can never change:
//
//   - An ObjectId is its 24 lower-case hex digits.
//   - A finite number of any type is its exact decimal, with no exponent, no
//     needless zero and no sign on zero. One that would be just 24 digits gains
//     ".0", to differ from an ObjectId.
//   - A string or symbol is itself. It is quoted instead if it is 24 lower-case
//     hex digits, matches -?(0|[1-9][0-9]*)(\.[0-9]+)?, is true, false or null,
//     starts with one of "{[, has the shape of a truncated key, or contains a NUL
//     or invalid UTF-8.
//   - Quoting escapes with \", \\, \n, \r and \t, \u00XX for other bytes below
//     a space, and \udcXX for each byte of invalid UTF-8.
//   - Anything else is relaxed Extended JSON without spaces. In it, numbers are
//     exact decimals, NaN and the infinities are always $numberDouble, symbols
//     are strings, a $ that starts a field name is \u0024, and regular
//     expression options and binary data are exactly as stored.
//   - A longer text is truncated to the whole characters in its first 959 bytes,
//     padded with # to 960, and followed by the SHA-256 of all of it in hex.
func AppendKey(dst []byte, id bson.RawValue) ([]byte, error) {
	if err := Check(id); err != nil {
		return dst, err
	}
	e := encoder{mode: keyMode, key: keyTruncator{start: len(dst)}}
	switch id.Type {
	case bson.TypeObjectID:
		return hex.AppendEncode(dst, id.Value), nil
	case bson.TypeString, bson.TypeSymbol:
		if s := contents(id.Value); !needsQuotes(s) {
			return e.key.finish(append(dst, s...)), nil
		}
	}
	out, err := e.value(dst, id.Type, id.Value)
	if err != nil {
		return dst, err
	}
	if looksLikeObjectID(out[len(dst):]) { // only a number can look like one here
		out = append(out, ".0"...)
	}
	return e.key.finish(out), nil
}

func needsQuotes(s []byte) bool {
	switch string(s) {
	case "":
		return false
	case "true", "false", "null":
		return true
	}
	return s[0] == '"' || s[0] == '{' || s[0] == '[' ||
		looksLikeObjectID(s) || looksLikeNumber(s) || looksTruncated(s) || !Storable(s)
}

func looksLikeObjectID(s []byte) bool {
	return len(s) == objectIDKeySize && isLowerHex(s)
}

func looksTruncated(s []byte) bool {
	return len(s) == MaxKeySize && s[digestOffset-1] == truncationMark && isLowerHex(s[digestOffset:])
}

func looksLikeNumber(s []byte) bool {
	s = bytes.TrimPrefix(s, []byte("-"))
	whole := CountDigits(s)
	if whole == 0 || whole > 1 && s[0] == '0' {
		return false
	}
	rest := s[whole:]
	return len(rest) == 0 || len(rest) > 1 && rest[0] == '.' && CountDigits(rest[1:]) == len(rest)-1
}

func isLowerHex(s []byte) bool {
	return !slices.ContainsFunc(s, func(c byte) bool { return (c < '0' || c > '9') && (c < 'a' || c > 'f') })
}

// keyTruncator shortens the key at the end of a buffer to MaxKeySize.
type keyTruncator struct {
	start  int       // where the key starts in the buffer
	digest hash.Hash // the hash of the key's first MaxKeySize bytes and all that was spilled; nil before the first spill
}

// spill moves the tail of a very long, unfinished key into its digest.
func (k *keyTruncator) spill(dst []byte) []byte {
	if len(dst)-k.start < spillSize {
		return dst
	}
	keep := k.start + MaxKeySize
	if k.digest == nil {
		k.digest = sha256.New()
		k.digest.Write(dst[k.start:keep])
	}
	k.digest.Write(dst[keep:])
	return dst[:keep]
}

// finish truncates the completed key if it is too long, and ends it with its digest.
func (k *keyTruncator) finish(dst []byte) []byte {
	key := dst[k.start:]
	var sum [sha256.Size]byte
	switch {
	case k.digest != nil:
		k.digest.Write(key[MaxKeySize:])
		copy(sum[:], k.digest.Sum(nil))
	case len(key) > MaxKeySize:
		sum = sha256.Sum256(key)
	default:
		return dst
	}
	end := digestOffset - 1
	for !utf8.RuneStart(key[end]) {
		end--
	}
	for ; end < digestOffset; end++ {
		key[end] = truncationMark
	}
	return hex.AppendEncode(dst[:k.start+digestOffset], sum[:])
}
