package servers

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestMavenJarsRefusesBadInput(t *testing.T) {
	for _, c := range []struct{ name, coordinate, want string }{
		{"a/b", kafkaLogger, "plain file name"},
		{"jars", "group:artifact", "not a Maven coordinate"},
		{"jars", "group:<artifact>:1", "not a Maven coordinate"},
	} {
		if _, err := MavenJars(t.Context(), c.name, c.coordinate); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("MavenJars(%q, %q): %v, want %q", c.name, c.coordinate, err, c.want)
		}
	}
}

func TestCacheKeepsOnlyAFinishedBuild(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cache", "jars")
	var builds int
	for _, outcome := range []error{errors.New("cut short"), nil, nil} {
		err := buildOnce(t.Context(), path, func(_, result string) error {
			builds++
			return errors.Join(os.Mkdir(result, 0o755), outcome)
		})
		if _, statErr := os.Stat(path); !errors.Is(err, outcome) || (statErr == nil) != (outcome == nil) {
			t.Fatalf("a build that ends in %v returned %v, and left: %v", outcome, err, statErr)
		}
	}
	if builds != 2 {
		t.Errorf("%d builds ran, want the failed one and one more", builds)
	}
}
