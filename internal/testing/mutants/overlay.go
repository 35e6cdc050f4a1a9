package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// writeOverlay writes the edited files into dir, and returns the file that go's -overlay flag takes.
func writeOverlay(root, dir string, edits []edit) (string, error) {
	var overlay struct{ Replace map[string]string }
	overlay.Replace = map[string]string{}
	for i, e := range edits {
		original := filepath.Join(root, filepath.FromSlash(e.file))
		current, edited := overlay.Replace[original]
		if !edited {
			current = original
		}
		source, err := os.ReadFile(current)
		if err != nil {
			return "", fmt.Errorf("the patch no longer applies: %w", err)
		}
		if n := strings.Count(string(source), e.old); n != 1 {
			return "", fmt.Errorf("the patch no longer applies: %s has %q %d times", e.file, e.old, n)
		}
		overlay.Replace[original] = filepath.Join(dir, strconv.Itoa(i)+".go")
		if err := os.WriteFile(overlay.Replace[original], []byte(strings.Replace(string(source), e.old, e.new, 1)), 0o600); err != nil {
			return "", err
		}
	}
	data, err := json.Marshal(overlay)
	if err != nil {
		return "", err
	}
	name := filepath.Join(dir, "overlay.json")
	return name, os.WriteFile(name, data, 0o600)
}
