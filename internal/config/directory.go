package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Set is what one process runs: a single file, or the files of a directory.
type Set struct {
	Files []*File // sorted by path; at least one
	// Directory says that the files were found in a directory, even if there is only one.
	Directory bool
	// HTTP is the address that the files give for the status page, or empty if none gives one.
	HTTP string
}

// LoadSet reads the file at path or, if that is a directory, every configuration file in it. The error joins the
// problems of all the files.
func LoadSet(path string) (*Set, error) {
	set, paths := new(Set), []string{path}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		set.Directory = true
		paths, err = listFiles(path)
		if err != nil {
			return nil, err
		}
	}
	var problems error
	found := conflicts{names: map[string]string{}, tables: map[tableInURL]string{}}
	for _, path := range paths {
		file, root, err := load(path)
		if err != nil {
			problems = errors.Join(problems, err)
			continue
		}
		for i, digests := range digestsOf(root) {
			file.Sinks[i].Digests = digests
		}
		found.add(file, root)
		set.Files = append(set.Files, file)
	}
	if err := errors.Join(problems, found.err); err != nil {
		return nil, err
	}
	set.HTTP = found.http
	return set, nil
}

// Equal reports whether two sets have the same settings.
func (s *Set) Equal(other *Set) bool {
	sameSink := func(a, b Sink) bool { return a.Digests == b.Digests }
	sameFile := func(a, b *File) bool { return slices.EqualFunc(a.Sinks, b.Sinks, sameSink) }
	return s.HTTP == other.HTTP && slices.EqualFunc(s.Files, other.Files, sameFile)
}

// listFiles returns the paths of a directory's configuration files, in order. It follows symbolic links, which is how
// Kubernetes mounts a ConfigMap, and does not look into other directories.
func listFiles(directory string) (paths []string, err error) {
	entries, err := os.ReadDir(directory)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	for _, entry := range entries {
		if !isConfigName(entry.Name()) {
			continue
		}
		path := filepath.Join(directory, entry.Name())
		// A link that leads nowhere stays in the list, so that it is reported and its pipeline is not taken as removed.
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			paths = append(paths, path)
		}
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s: the directory has no configuration file; expected at least one whose name ends in .yaml or .yml", directory)
	}
	return paths, nil
}

// isConfigName leaves out hidden files, which include the ..data of a ConfigMap and the swap and lock files of editors.
// Backups such as shop.yaml~ and shop.yaml.bak have another extension.
func isConfigName(name string) bool {
	extension := strings.ToLower(filepath.Ext(name))
	return (extension == ".yaml" || extension == ".yml") && !strings.HasPrefix(name, ".")
}
