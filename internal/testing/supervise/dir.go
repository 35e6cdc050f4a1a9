package supervise

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// A process that was just killed may still finish creating a file, so one
// attempt is not always enough.
const removeScript = `
read -r _
for _ in 1 2 3 4 5; do rm -rf -- "$1" && break; sleep 1; done
`

// Dir is a temporary folder that is removed when the calling program ends.
type Dir struct {
	path    string
	watch   *watchdog
	dismiss sync.Once
}

// NewDir makes a folder in parent that only its owner can enter. The caller
// must keep the result reachable for as long as it needs the folder.
func NewDir(parent, prefix string) (*Dir, error) {
	path, err := filepath.Abs(filepath.Join(parent, prefix+strings.ToLower(rand.Text()[:12])))
	if err != nil {
		return nil, err
	}
	watch, err := startWatchdog(removeScript, path, nil)
	if err != nil {
		return nil, err
	}
	if err := os.Mkdir(path, 0o700); err != nil {
		watch.dismiss()
		return nil, err
	}
	return &Dir{path: path, watch: watch}, nil
}

// Path returns the absolute path of the folder, or of elem inside it.
func (d *Dir) Path(elem ...string) string {
	return filepath.Join(d.path, filepath.Join(elem...))
}

// Remove deletes the folder now. If it fails, the watchdog tries again when the
// program ends.
func (d *Dir) Remove() error {
	if err := os.RemoveAll(d.path); err != nil {
		return err
	}
	d.dismiss.Do(d.watch.dismiss)
	return nil
}
