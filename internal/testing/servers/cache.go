package servers

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

// systemCache stands in for a cache that the user nobody cannot enter, as under
// root's home. A link or a copy would not do: conda writes the folder's path
// into the programs, and Postgres looks for its time zones there.
const systemCache = "/var/cache/tidemark"

const lockInterval = 100 * time.Millisecond

func (w wanted) cacheDir() (string, error) {
	dir := os.Getenv("TIDEMARK_CACHE")
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("find a cache for %s: %w; set TIDEMARK_CACHE", w.title, err)
		}
		dir = filepath.Join(base, "tidemark")
	}
	dir, err := filepath.Abs(dir)
	if err == nil && !w.user.canEnter(dir) {
		dir = systemCache
	}
	return dir, err
}

func (w wanted) fromCache(ctx context.Context) (string, error) {
	cache, err := w.cacheDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(cache, w.pkg+"-"+w.version)
	if path, ok := w.installedAt(ctx, prefix); ok {
		return path, nil
	}
	installer, ok := findInstaller()
	if w.debian {
		installer, err = exec.LookPath(debianInstaller)
		if err != nil {
			return "", fmt.Errorf("%s was not found: put %s on PATH, as with brew install %s", w.title, w.programs[0], w.pkg)
		}
		ok = true
	}
	if !ok {
		if ctx.Err() != nil {
			return "", context.Cause(ctx)
		}
		return "", fmt.Errorf("%s %s was not found: put %s on PATH, or install micromamba, mamba or conda to have it fetched from conda-forge",
			w.title, w.version, strings.Join(w.programs, " and "))
	}
	path, err := w.install(ctx, installer, prefix)
	if err != nil {
		return "", fmt.Errorf("install %s %s into %s with %s: %w", w.title, w.version, prefix, filepath.Base(installer), err)
	}
	return path, nil
}

// A conda folder cannot be built elsewhere and renamed, so a file beside it
// says that it is not whole yet.
func unfinishedMark(prefix string) string { return prefix + ".unfinished" }

// installedAt trusts the folder's name for the version, because some builds on
// conda-forge do not know their own.
func (w wanted) installedAt(ctx context.Context, prefix string) (string, bool) {
	path, _, err := w.probe(ctx, filepath.Join(prefix, "bin"))
	// This is checked second, to notice an install that began during the check.
	_, markErr := os.Stat(unfinishedMark(prefix))
	return path, err == nil && errors.Is(markErr, fs.ErrNotExist)
}

func findInstaller() (string, bool) {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, true
		}
	}
	return "", false
}

func (w wanted) install(ctx context.Context, installer, prefix string) (string, error) {
	cache := filepath.Dir(prefix)
	if _, err := run(ctx, readableByAll("/bin/mkdir", "-p", cache), nil); err != nil {
		return "", err
	}
	lock, err := lockFile(ctx, filepath.Join(cache, "install.lock"))
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()

	if path, ok := w.installedAt(ctx, prefix); ok {
		return path, nil
	}
	if ctx.Err() != nil {
		return "", context.Cause(ctx) // the check was cut short, so the folder may be sound
	}
	if err := os.WriteFile(unfinishedMark(prefix), nil, 0o644); err != nil {
		return "", err
	}
	if err := os.RemoveAll(prefix); err != nil {
		return "", err
	}
	if w.debian {
		err = w.unpackDebian(ctx, installer, prefix)
	} else {
		_, err = run(ctx, readableByAll(installer, "create", "-y", "-p", prefix, "--override-channels", "-c", "conda-forge", w.pkg+"="+w.version), nil)
	}
	if err != nil {
		return "", err
	}
	path, _, err := w.probe(ctx, filepath.Join(prefix, "bin"))
	if err != nil {
		return "", fmt.Errorf("run the installed %s: %w", w.programs[0], err)
	}
	return path, os.Remove(unfinishedMark(prefix))
}

// readableByAll runs a program whose files another user can read, whatever the
// caller's umask.
func readableByAll(args ...string) *exec.Cmd {
	return exec.Command("/bin/sh", append([]string{"-c", `umask 022 && exec "$@"`, "sh"}, args...)...)
}

// lockFile takes a lock that lasts until the file is closed or the process dies.
func lockFile(ctx context.Context, path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			if err = sleep.For(ctx, lockInterval); err == nil {
				continue
			}
		}
		_ = file.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
}

// buildOnce makes path, in the cache, unless it is there. build gets an empty
// folder to work in, and the name under which to leave its result. That is then
// renamed, so path is whole or absent.
func buildOnce(ctx context.Context, path string, build func(work, result string) error) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if _, err := run(ctx, readableByAll("/bin/mkdir", "-p", filepath.Dir(path)), nil); err != nil {
		return err
	}
	// This is not the installer's lock, because build may have to install a program.
	lock, err := lockFile(ctx, path+".lock")
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	work, err := supervise.NewDir(filepath.Dir(path), "unfinished-")
	if err != nil {
		return err
	}
	defer func() { _ = work.Remove() }()
	if err := build(work.Path(), work.Path("result")); err != nil {
		return err
	}
	return os.Rename(work.Path("result"), path)
}
