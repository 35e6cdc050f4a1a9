package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

// Configure writes the tidemark.yaml that later commands read. It may use the variables of Env.
func (r *Rig) Configure(yaml string) error {
	return os.WriteFile(r.Dir.Path("tidemark.yaml"), []byte(yaml), 0o600)
}

// Command returns a command that runs in Dir, with the variables of Env.
func (r *Rig) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = r.Dir.Path(), append(os.Environ(), r.Env...)
	return cmd
}

// Launch starts a command that cannot outlive this program.
func (r *Rig) Launch(cmd *exec.Cmd) (*supervise.Process, error) {
	return supervise.Start(cmd, supervise.Options{Dir: r.Dir})
}

// Output runs a command to its end, or until ctx ends, and returns its standard output. An exit code
// other than 0 is an error that holds its standard error.
func (r *Rig) Output(ctx context.Context, cmd *exec.Cmd) ([]byte, error) {
	var out, log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &log
	process, err := r.Launch(cmd)
	if err != nil {
		return nil, err
	}
	defer process.Kill()
	code, err := process.Wait(ctx)
	if err != nil {
		return nil, err
	}
	if code != 0 {
		return nil, fmt.Errorf("`%s` exited with %d:\n%s", strings.Join(cmd.Args, " "), code, &log)
	}
	return out.Bytes(), nil
}

// Tidemark is Output for a tidemark command.
func (r *Rig) Tidemark(ctx context.Context, args ...string) ([]byte, error) {
	return r.Output(ctx, r.Command(r.Binary(), args...))
}

// Status is part of what `tidemark status --json` says about a stream.
type Status struct {
	State   string
	Applied int64
	Copied  int64
	Parked  int64
}

// Status returns the status of the file's first stream.
func (r *Rig) Status(ctx context.Context) (Status, error) {
	streams, err := r.Statuses(ctx)
	if err != nil {
		return Status{}, err
	}
	return streams[0], nil
}

// Statuses returns the status of each of the file's streams.
func (r *Rig) Statuses(ctx context.Context) ([]Status, error) {
	out, err := r.Tidemark(ctx, "status", "--json")
	if err != nil {
		return nil, err
	}
	var reply struct{ Streams []Status }
	if err := json.Unmarshal(out, &reply); err != nil || len(reply.Streams) == 0 {
		return nil, fmt.Errorf("tidemark's status names no stream: %s", out)
	}
	return reply.Streams, nil
}
