package supervise

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

const parentEnv = "SUPERVISE_TEST_PARENT_DIR"

func TestMain(m *testing.M) {
	if dir := os.Getenv(parentEnv); dir != "" {
		fmt.Fprintln(os.Stderr, actAsParent(dir))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// actAsParent freezes a child that has a child of its own, prints their ids and
// their folder, and waits to be killed.
func actAsParent(parentDir string) error {
	dir, err := NewDir(parentDir, "it's a $folder ")
	if err != nil {
		return err
	}
	cmd := exec.Command("sh", "-c", "trap '' HUP; sleep 600 & echo $!; wait")
	p, grandchild, err := startAndReadID(cmd, Options{Dir: dir})
	if err != nil {
		return err
	}
	if err := p.Freeze(context.Background()); err != nil {
		return err
	}
	fmt.Printf("%d %d %d %q\n", p.PID(), grandchild, p.watch.group(), dir.Path())
	_, err = p.Wait(context.Background())
	return err
}

func startAndReadID(cmd *exec.Cmd, opts Options) (p *Process, id int, err error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, 0, err
	}
	defer func() { _, _ = r.Close(), w.Close() }()
	cmd.Stdout = w
	p, err = Start(cmd, opts)
	if err == nil {
		_, err = fmt.Fscan(r, &id)
	}
	return p, id, err
}

func wantDead(t *testing.T, pids ...int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for _, pid := range pids {
		if err := awaitStatus(ctx, pid, status.dead); err != nil {
			_ = syscall.Kill(pid, syscall.SIGKILL)
			t.Error(err)
		}
	}
}

func TestKilledParentLeavesNoProcessOrFolder(t *testing.T) {
	parent := exec.Command(os.Args[0])
	parent.Env = append(os.Environ(), parentEnv+"="+t.TempDir())
	parent.Stderr = os.Stderr
	out, err := parent.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := parent.Start(); err != nil {
		t.Fatal(err)
	}
	var child, grandchild, watchdog int
	var dir string
	_, err = fmt.Fscanf(out, "%d %d %d %q\n", &child, &grandchild, &watchdog, &dir)
	_, statErr := os.Stat(dir)
	_ = parent.Process.Kill()
	_ = parent.Wait()
	if err != nil || statErr != nil {
		t.Fatal(err, statErr)
	}

	wantDead(t, child, grandchild, watchdog)
	for deadline := time.Now().Add(30 * time.Second); statErr == nil; _, statErr = os.Stat(dir) {
		if time.Now().After(deadline) {
			t.Fatalf("%s is still there", dir)
		}
		time.Sleep(statusInterval)
	}
}

func TestExitTakesTheWholeGroup(t *testing.T) {
	p, straggler, err := startAndReadID(exec.Command("sh", "-c", "sleep 600 & echo $!; exit 7"), Options{})
	if err != nil {
		t.Fatal(err)
	}
	if code, err := p.Wait(t.Context()); code != 7 || err != nil {
		t.Errorf("got code %d, %v; want 7", code, err)
	}
	wantDead(t, straggler)
}

func TestProcessTableKnowsThisProcess(t *testing.T) {
	table, err := processTable(t.Context())
	if self := table[os.Getpid()]; err != nil || self.parent != os.Getppid() || self.dead() || self.stopped() {
		t.Errorf("got %+v, %v; want a live child of %d", self, err, os.Getppid())
	}
}
