package format

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// everyOptionCombination returns each combination of the options that decide a record, valid or not.
func everyOptionCombination() []Options {
	all := []Options{{}}
	vary := func(changes ...func(*Options)) {
		for _, o := range all[:len(all):len(all)] {
			for _, change := range changes {
				changed := o
				change(&changed)
				all = append(all, changed)
			}
		}
	}
	vary(func(o *Options) { o.Format = Tidemark }, func(o *Options) { o.Format = Debezium }, func(o *Options) { o.Format = MongoKafka })
	vary(func(o *Options) { o.TopicPrefix = "cdc" }, func(o *Options) { o.TopicPrefix = "shop" })
	vary(func(o *Options) { o.Canonical = true })
	vary(func(o *Options) { o.Schemas = true })
	vary(func(o *Options) { o.Tombstones = new(true) }, func(o *Options) { o.Tombstones = new(false) })
	vary(func(o *Options) { o.Unwrap = DeletesTombstone }, func(o *Options) { o.Unwrap = DeletesDrop }, func(o *Options) { o.Unwrap = DeletesRewrite })
	return all
}

func TestFingerprintsAreEqualExactlyWhenRecordsAre(t *testing.T) {
	fingerprintOf, recordsOf := map[string]string{}, map[string]string{}
	valid := 0
	for _, o := range everyOptionCombination() {
		encoder, err := New(o)
		if err != nil {
			continue
		}
		valid++
		var text strings.Builder
		for _, e := range []*pipeline.Event{inserted(`{"_id": 7, "n": 1}`), updated(), deleted()} {
			err := encoder.Encode(e, func(r Record) error {
				// Debezium's values hold the time at which they were encoded.
				fmt.Fprintln(&text, r.Topic, string(r.Key), r.Value == nil, withoutDigits(string(r.Value)))
				return nil
			})
			if err != nil {
				t.Fatal(err)
			}
		}
		records, fingerprint := text.String(), o.Fingerprint()
		if other, seen := fingerprintOf[records]; seen && other != fingerprint {
			t.Errorf("%+v gives the same records as other options, and another fingerprint", o)
		}
		if other, seen := recordsOf[fingerprint]; seen && other != records {
			t.Errorf("%+v has the same fingerprint as other options, and other records", o)
		}
		fingerprintOf[records], recordsOf[fingerprint] = fingerprint, records
	}
	if len(recordsOf) < 40 || valid < 2*len(recordsOf) {
		t.Fatalf("%d spellings gave %d fingerprints, which is too few of either to show anything", valid, len(recordsOf))
	}
}

func withoutDigits(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r >= '0' && r <= '9' }), "")
}

// If this fails, an upgrade would halt every stream that publishes.
func TestStoredFingerprintsNeverChange(t *testing.T) {
	excluding := Options{TopicPrefix: "cdc", ExcludeFields: map[string][]string{"orders": {"ssn"}}}
	if got, want := excluding.Fingerprint(), "9187a8ecbac4"; got != want {
		t.Errorf("the default format's fingerprint is %s, want %s", got, want)
	}
	unwrapping := Options{Format: Debezium, TopicPrefix: "cdc", Schemas: true, Unwrap: DeletesTombstone}
	if got, want := unwrapping.Fingerprint(), "39c190e410ec"; got != want {
		t.Errorf("an unwrapping format's fingerprint is %s, want %s", got, want)
	}
}

func TestFingerprintTellsKeysByDocumentKeyFromKeysByID(t *testing.T) {
	if (Options{DocumentKey: true}).Fingerprint() == (Options{}).Fingerprint() {
		t.Error("both have one fingerprint")
	}
}
