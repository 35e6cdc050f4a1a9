package mongodb

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

func TestOnlyACodeThatMeansNotSupportedDropsACheck(t *testing.T) {
	for _, passing := range []int32{0, 1, 6, 18, 70, 134, 261, 365, 402, 407, 433, 449, 450, 453, 462, 11600, 9999} {
		err := fmt.Errorf("probe: %w", mongo.CommandError{Code: passing})
		if optional(err) == nil || !resumable(err) {
			t.Errorf("the code %d is not retried", passing)
		}
	}
	for _, final := range []int32{13, 20, 59, 115, 8000} {
		if err := (mongo.CommandError{Code: final}); optional(err) != nil || resumable(err) {
			t.Errorf("the code %d is retried", final)
		}
	}
	// An unknown field gives up an option, but never a check.
	if err := (mongo.CommandError{Code: 40415}); optional(err) == nil || resumable(err) {
		t.Error("the code 40415 is sorted wrongly")
	}
	if optional(errors.New("connection reset")) == nil {
		t.Error("an error without a code is not retried")
	}
}

func TestARefusalDoesNotRepeatTheCommandsValues(t *testing.T) {
	refusal := mongo.CommandError{Code: codeUnauthorized,
		Message: `not authorized on shop to execute command { find: "orders", filter: { _id: { $in: [ "alice@example.com" ] } } }`}
	err := (&feed{Source: &Source{}}).classify(fmt.Errorf("look up documents: %w", refusal))
	if text := err.Error(); strings.Contains(text, "alice") || !strings.Contains(text, "not authorized on shop to run find") || code(err) != codeUnauthorized {
		t.Errorf("got %s", text)
	}
}

func TestARosterRemembersWhenItLastLostAShard(t *testing.T) {
	at := func(second uint32, names ...string) roster {
		return roster{Names: names, Seen: checkpoint.NewTime(second, 0)}
	}
	grown := at(1, "a").then(at(2, "a", "b"))
	swapped := grown.then(at(3, "a", "c"))
	later := swapped.then(at(4, "a", "c"))
	if grown.Shrank != 0 || swapped.Shrank != swapped.Seen || later.Shrank != swapped.Seen {
		t.Errorf("got %+v, %+v and %+v", grown, swapped, later)
	}
}
