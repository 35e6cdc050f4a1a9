package errcode

import (
	"errors"
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

func TestOnlyACodeThatMeansNotSupportedDropsACheck(t *testing.T) {
	for _, temporary := range []int32{0, 1, 6, 18, 70, 134, 261, 365, 402, 407, 433, 449, 450, 453, 462, 11600, 9999} {
		err := fmt.Errorf("probe: %w", mongo.CommandError{Code: temporary})
		if IgnoreUnsupported(err) == nil || !Retryable(err) {
			t.Errorf("the code %d is not retried", temporary)
		}
	}
	for _, final := range []int32{13, 20, 59, 115, 8000} {
		if err := (mongo.CommandError{Code: final}); IgnoreUnsupported(err) != nil || Retryable(err) {
			t.Errorf("the code %d is retried", final)
		}
	}
	// An unknown field gives up an option, but never a check.
	if err := (mongo.CommandError{Code: 40415}); IgnoreUnsupported(err) == nil || Retryable(err) {
		t.Error("the code 40415 is classified wrongly")
	}
	if IgnoreUnsupported(errors.New("connection reset")) == nil {
		t.Error("an error without a code is not retried")
	}
}
