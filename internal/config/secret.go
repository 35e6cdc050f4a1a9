package config

import (
	"fmt"
	"io"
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
