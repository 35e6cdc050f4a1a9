package servers

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// account is the user that a program runs as. The zero value is the caller.
type account struct{ other *syscall.Credential }

// unprivileged returns the caller, or nobody if the caller is root.
func unprivileged() (account, error) {
	if os.Geteuid() != 0 {
		return account{}, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return account{}, fmt.Errorf("find a user for Postgres, which refuses to run as root: %w", err)
	}
	// They are parsed as signed, because on macOS both ids are -2.
	uid, uidErr := strconv.ParseInt(nobody.Uid, 10, 64)
	gid, gidErr := strconv.ParseInt(nobody.Gid, 10, 64)
	if uidErr != nil || gidErr != nil {
		return account{}, fmt.Errorf("user nobody has the unusable ids %s:%s", nobody.Uid, nobody.Gid)
	}
	return account{&syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}, nil
}

// command leaves out the caller's environment: a PGPORT or a locale meant for
// another server must not change this one.
func (a account) command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir = "/"
	cmd.Env = []string{"LC_ALL=C", "TZ=UTC"}
	for _, name := range []string{"PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"} {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: a.other}
	return cmd
}

// chown hands a file or a folder over to the account.
func (a account) chown(path string) error {
	if a.other == nil {
		return nil
	}
	return os.Lchown(path, int(a.other.Uid), int(a.other.Gid))
}

// canEnter reports whether the account can enter dir, or could once dir is made.
func (a account) canEnter(dir string) bool {
	if a.other == nil {
		return true
	}
	for {
		if _, err := os.Stat(dir); err == nil || dir == filepath.Dir(dir) {
			break
		}
		dir = filepath.Dir(dir)
	}
	return a.command("/bin/sh", "-c", `cd "$1"`, "sh", dir).Run() == nil
}

// tempDir returns a place for data folders that the account can enter.
func (a account) tempDir() string {
	if dir, err := filepath.Abs(os.TempDir()); err == nil && a.canEnter(dir) {
		return dir
	}
	return "/tmp"
}
