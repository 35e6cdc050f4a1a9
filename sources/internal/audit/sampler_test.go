package audit_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/audit"
)

var (
	maskSSN   = audit.Exclusions{{Setting: "mask", Collection: "customers", Paths: []string{"ssn"}}}
	customers = []audit.Collection{{Namespace: pipeline.Namespace{Database: "shop", Collection: "customers"}, Name: "customers", Selected: true}}
)

// sampleOf returns one document with the field, or no document if the field is "".
func sampleOf(field string, fields *audit.Fields) (int, error) {
	if field == "" {
		return 0, nil
	}
	doc, err := bson.Marshal(bson.M{field: 1})
	fields.Add(doc)
	return 1, err
}

func TestSamplesBecomeRarerOnlyWhileAPathIsMissing(t *testing.T) {
	for field, want := range map[string][]int{"ssn": {0}, "snn": {0, 5, 15, 35}, "": {0, 5, 10, 15, 20, 25, 30, 35}} {
		synctest.Test(t, func(t *testing.T) {
			var sampler audit.Sampler
			var seconds []int
			for second := range 40 {
				sampler.Check(maskSSN, customers, time.Second, func(_ pipeline.Namespace, fields *audit.Fields, _ func() bool) (int, error) {
					seconds = append(seconds, second)
					return sampleOf(field, fields)
				})
				time.Sleep(time.Second)
			}
			if !slices.Equal(seconds, want) {
				t.Errorf("with the field %q, samples were taken at the seconds %v, want %v", field, seconds, want)
			}
		})
	}
}

func TestSamplerWarnsOfAMissingPathAndOfAFailedSample(t *testing.T) {
	for _, c := range []struct {
		field string
		err   error
		want  string
	}{
		{field: "ssn"},
		{field: ""},
		{field: "snn", want: "No sampled document has ssn (mask of customers; the nearest is snn)."},
		{err: errors.New("timeout"), want: "No documents could be sampled to check the spelling of ssn (mask of customers)."},
	} {
		warnings := new(audit.Sampler).Check(maskSSN, customers, time.Hour, func(_ pipeline.Namespace, fields *audit.Fields, _ func() bool) (int, error) {
			documents, err := sampleOf(c.field, fields)
			return documents, errors.Join(err, c.err)
		})
		if got := strings.Join(warnings, "\n"); (got == "") != (c.want == "") || !strings.HasPrefix(got, c.want) {
			t.Errorf("%+v: got the warnings %q", c, warnings)
		}
	}
}
