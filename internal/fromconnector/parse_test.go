package fromconnector

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestFilesAreReadAsPeopleKeepThem(t *testing.T) {
	want := Settings{"name": "café", "tasks.max": "1", "on": "true", "list": `a\.b,c`, "url": "${file:/s:url}"}
	const members = `"tasks.max": 1, "on": true, "list": "a\\.b,c ", "url": "${file:/s:url}", "unset": null`
	const properties = "# a comment\n! another\n name = caf\\u00e9\ntasks.max: 2\ntasks.max 1\non=true \nlist=a\\\\.b,\\\n   c\nurl=${file:/s:url}"
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	for _, text := range []string{
		`{"name": "café",` + "\n" + members + `}`,
		`{"name": "café", "config": {` + members + `}, "tasks": [], "type": "source"}`,
		`[{"name": "other", "config": {"name": "café", ` + members + `}}]`,
		properties,
	} {
		inUTF16, _ := utf16.String(text)
		for _, saved := range []string{text, "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), inUTF16} {
			if got, err := Parse([]byte(saved)); err != nil || !maps.Equal(got, want) {
				t.Errorf("%q gave %q, %v", saved, got, err)
			}
		}
	}
	if got, err := Parse([]byte("name=caf\xe9")); err != nil || got["name"] != "café" {
		t.Errorf("Latin-1 gave %q, %v", got, err)
	}
}

func TestABadFileIsExplainedAndNotQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"a\": \"b\",\n\"password\": SECRET}": "JSON at line 3",
		"// SECRET\n{}":           "JSON at line 1",
		`[{"a": "SECRET"}, {}]`:   "one connector",
		"a=b\npassword=\\uSECRET": "near line",
		"a\x00=\x00SECRET":        "byte order mark",
		"":                        "no connector.class",
		"connector.class=MongoSinkConnector\na=SECRET":     "no connector.class",
		"connector.class=MongoDbConnector":                 "no topic.prefix",
		"connector.class=MongoDb\ntopic.prefix=a:SECRET":   "topic.prefix that cannot",
		"connector.class=MongoSource\ndatabase=a/SECRET":   "not valid",
		strings.Repeat("#", MaxSize) + "\npassword=SECRET": "1 MiB",
	} {
		settings, err := Parse([]byte(text))
		if err == nil {
			_, err = Convert(settings, Options{})
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%.60q gave %v, want %s", text, err, want)
		}
	}
}

// Whatever the file holds, the result is an error or a configuration that loads.
func FuzzConvert(f *testing.F) {
	seeds := notCarriedOver
	for _, tc := range carriedOver {
		seeds = appended(seeds, tc.settings)
	}
	for _, lines := range seeds {
		f.Add([]byte(strings.ReplaceAll(classes.Replace(lines), `\`, `\\`)))
	}
	text, _ := json.Marshal(map[string]Settings{"config": settingsOf(unwrapped)})
	f.Add(text)
	f.Fuzz(func(t *testing.T, data []byte) {
		settings, err := Parse(data)
		if err != nil {
			return
		}
		if result, err := Convert(settings, Options{}); err == nil {
			load(t, result)
		} else if strings.Contains(err.Error(), "no valid configuration") {
			t.Fatal(err)
		}
	})
}
