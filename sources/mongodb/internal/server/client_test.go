package server

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
)

func TestAnAuthorizationErrorDoesNotRepeatTheCommandsValues(t *testing.T) {
	denied := mongo.CommandError{Code: errcode.Unauthorized,
		Message: `not authorized on shop to execute command { find: "orders", filter: { _id: { $in: [ "alice@example.com" ] } } }`}
	err := new(Client).Classify(fmt.Errorf("look up documents: %w", denied))
	if text := err.Error(); strings.Contains(text, "alice") || !strings.Contains(text, "not authorized on shop to run find") || errcode.Of(err) != errcode.Unauthorized {
		t.Errorf("got %s", text)
	}
}
