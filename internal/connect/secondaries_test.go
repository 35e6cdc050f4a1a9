package connect

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
)

func TestSecondaryFilterHasTheTagsAndTheStalenessOfTheURL(t *testing.T) {
	const tagged = "mongodb+srv://u:p@cluster.invalid/?w=1&readPreference=nearest&readPreferenceTags=use:copy&readpreferencetags=dc:2&maxStalenessSeconds=90"
	for address, want := range map[string]string{
		"mongodb://a,b":                       "secondary",
		"mongodb://a/?readPreference=nearest": "secondary",
		tagged:                                "secondary(maxStaleness=1m30s tagSet=use=copy tagSet=dc=2)",
	} {
		if got := readpref.Secondary(SecondaryFilter(address)...).String(); got != want {
			t.Errorf("%s gives %s, want %s", address, got, want)
		}
	}
}
