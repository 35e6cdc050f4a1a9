// Package foldstate applies a fold's function to the state of one aggregate. It does no I/O.
//
// A state is stored as JSON at the end of each span, and spans are cut wherever the source happens to pause. So that
// the cuts make no difference, the function always gets the state as it would come back from JSON.
package foldstate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Function is a fold's function, without its types. It may be used concurrently.
type Function interface {
	// Resume returns the state that is stored as this JSON, or the zero state for nil.
	Resume(stored []byte) (State, error)
}

// State is the state of one aggregate.
type State interface {
	// Apply folds an event into the state. After an error the state may be half changed, and must be discarded.
	Apply(event bson.Raw) error
	// JSON returns the form in which the state is stored.
	JSON() ([]byte, error)
}

type function[S, E any] struct {
	f     func(S, E) (S, error)
	exact exactness
}

// New returns f as a Function. It fails if JSON cannot hold a state of that type.
func New[S, E any](f func(S, E) (S, error)) (Function, error) {
	if f == nil {
		return nil, errors.New("its function is nil")
	}
	fn := &function[S, E]{f: f, exact: exactnessOf(reflect.TypeFor[S](), nil)}
	_, err := (&state[S, E]{function: fn}).JSON()
	if _, unsupported := errors.AsType[*json.UnsupportedTypeError](err); unsupported {
		return nil, err
	}
	return fn, nil
}

type state[S, E any] struct {
	function *function[S, E]
	value    S
	// encoded is the JSON from which value was decoded, or nil if value has changed since.
	encoded []byte
	shared  elementTypes // kept to save allocations
}

func (fn *function[S, E]) Resume(stored []byte) (State, error) {
	s := &state[S, E]{function: fn}
	if stored == nil {
		return s, nil
	}
	return s, s.decode(stored)
}

func (s *state[S, E]) Apply(document bson.Raw) (err error) {
	defer recoverInto(&err)
	var event E
	if raw, ok := any(&event).(*bson.Raw); ok {
		*raw = document
	} else if err := bson.Unmarshal(document, &event); err != nil {
		return fmt.Errorf("the document cannot be decoded as %T: %w", event, err)
	}
	s.encoded, s.shared = nil, s.shared[:0]
	s.value, err = s.function.f(s.value, event)
	if err != nil {
		return err
	}
	if exact := s.function.exact; exact == nil || exact(reflect.ValueOf(&s.value).Elem(), &s.shared) {
		return nil
	}
	encoded, err := s.JSON()
	if err != nil {
		return err
	}
	return s.decode(encoded)
}

func (s *state[S, E]) decode(encoded []byte) (err error) {
	defer recoverInto(&err)
	var zero S
	s.value, s.encoded = zero, encoded
	if err := json.Unmarshal(encoded, &s.value); err != nil {
		return fmt.Errorf("the state's JSON cannot be decoded as %T: %w", zero, err)
	}
	return nil
}

func (s *state[S, E]) JSON() (encoded []byte, err error) {
	if s.encoded != nil {
		return s.encoded, nil
	}
	defer recoverInto(&err)
	encoded, err = json.Marshal(&s.value)
	if err != nil {
		return nil, fmt.Errorf("the state cannot be written as JSON: %w", err)
	}
	if containsNUL(encoded) {
		return nil, errors.New("a string in the state contains a NUL, which jsonb cannot hold")
	}
	return encoded, nil
}

func containsNUL(encoded []byte) bool {
	const escape = `\u0000`
	return bytes.Contains(encoded, []byte(escape)) && bytes.Contains(bytes.ReplaceAll(encoded, []byte(`\\`), nil), []byte(escape))
}

// recoverInto turns a panic into an error that says where it happened. It must be deferred.
func recoverInto(err *error) {
	value := recover()
	if value == nil {
		return
	}
	callers := make([]uintptr, 16)
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers)])
	frame, more := frames.Next()
	for more && (strings.HasPrefix(frame.Function, "runtime.") || strings.HasPrefix(frame.Function, "internal/runtime/")) {
		frame, more = frames.Next()
	}
	*err = fmt.Errorf("the fold panicked at %s:%d: %v", frame.File, frame.Line, value)
}
