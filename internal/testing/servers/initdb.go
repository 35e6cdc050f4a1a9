package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

const postgresUser = "postgres"

// template is a data folder fresh from initdb. Copying one is several times
// faster than running initdb again. It lasts until the program ends.
type template struct {
	dir      *supervise.Dir
	password string
}

var templates = struct {
	sync.Mutex
	byProgram map[string]template
}{byProgram: map[string]template{}}

func templateFor(ctx context.Context, program string, user account) (template, error) {
	templates.Lock()
	defer templates.Unlock()
	if t, ok := templates.byProgram[program]; ok {
		return t, nil
	}
	dir, err := supervise.NewDir(user.tempDir(), "tidemark-initdb-")
	if err != nil {
		return template{}, err
	}
	t := template{dir: dir, password: rand.Text()}
	if err := t.init(ctx, sibling(program, "initdb"), user); err != nil {
		_ = dir.Remove()
		return template{}, fmt.Errorf("run initdb: %w", err)
	}
	templates.byProgram[program] = t
	return t, nil
}

func (t template) init(ctx context.Context, initdb string, user account) error {
	passwordFile := t.dir.Path("password")
	if err := os.WriteFile(passwordFile, []byte(t.password), 0o600); err != nil {
		return err
	}
	for _, path := range []string{passwordFile, t.dir.Path()} {
		if err := user.chown(path); err != nil {
			return err
		}
	}
	_, err := run(ctx, user.command(initdb,
		"--pgdata", t.dir.Path("data"), "--username", postgresUser, "--pwfile", passwordFile,
		"--auth", "scram-sha-256", "--encoding", "UTF8", "--locale", "C", "--no-sync",
	), t.dir)
	return err
}

// copyTo makes dest a data folder that belongs to user.
func (t template) copyTo(dest string, user account) error {
	source, err := os.OpenRoot(t.dir.Path("data"))
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	if err := os.Mkdir(dest, 0o700); err != nil {
		return err
	}
	if err := os.CopyFS(dest, source.FS()); err != nil {
		return err
	}
	return filepath.WalkDir(dest, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return user.chown(path)
	})
}
