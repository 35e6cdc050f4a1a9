package servers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const debianInstaller = "apt-get"

// The program finds the libraries that were unpacked beside it.
const debianLauncher = `#!/bin/sh
root=$(dirname "$0")/..
for libraries in "$root"/usr/lib/*-linux-*; do export LD_LIBRARY_PATH="$libraries"; done
program="$root/usr/sbin/$(basename "$0")"
[ -e "$program" ] || program="$root/usr/bin/$(basename "$0")"
exec "$program" "$@"
`

// unpackDebian puts a package of the system's, and those that it needs and the system lacks, under prefix.
// Installing it would need root, and would start a service.
func (w wanted) unpackDebian(ctx context.Context, aptGet, prefix string) error {
	state := filepath.Join(prefix, "apt")
	apt := func(args ...string) *exec.Cmd {
		return readableByAll(append([]string{aptGet, "-o", "Dir::State::Lists=" + state + "/lists", "-o", "Dir::Cache=" + state, "-o", "Debug::NoLocking=1"}, args...)...)
	}
	for _, cmd := range []*exec.Cmd{
		readableByAll("/bin/mkdir", "-p", state+"/lists/partial", state+"/archives/partial", filepath.Join(prefix, "bin")),
		apt("update"),
		apt("install", "--yes", "--download-only", "--reinstall", "--no-install-recommends", w.pkg),
		readableByAll("/bin/sh", "-ec", `for p in "$1"/archives/*.deb; do dpkg-deb --extract "$p" "$2"; done`, "sh", state, prefix),
	} {
		if _, err := run(ctx, cmd, nil); err != nil {
			return err
		}
	}
	launcher := filepath.Join(prefix, "bin", w.programs[0])
	if err := os.WriteFile(launcher, []byte(debianLauncher), 0o700); err != nil {
		return fmt.Errorf("write the launcher: %w", err)
	}
	if err := os.Chmod(launcher, 0o755); err != nil { // whatever the umask
		return err
	}
	return os.RemoveAll(state)
}
