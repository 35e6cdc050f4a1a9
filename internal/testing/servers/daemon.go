package servers

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

const (
	loopback = "127.0.0.1"
	// Ports come from below the range that Linux and macOS hand to outgoing
	// connections, so that none takes a server's port while it is down, and
	// from below MongoDB's own.
	firstPort, lastPort = 12000, 26999
	portAttempts        = 10

	tailLines, tailLineBytes = 15, 500
)

var errPortTaken = errors.New("the port is taken")

// daemon is a server process that can be started again on its port and data.
type daemon struct {
	name    string
	command func(port int) *exec.Cmd
	// ready is what the server logs once it serves. Connecting would prove
	// less: another process may have won the port.
	ready    string
	logPath  string
	cleanup  supervise.Options
	pickPort func() int

	port int
	proc *supervise.Process
}

// freePort returns a port that was free a moment ago, if it can find one.
func freePort() int {
	var port int
	for range portAttempts {
		port = firstPort + rand.IntN(lastPort-firstPort+1)
		if l, err := net.Listen("tcp", address(port)); err == nil {
			_ = l.Close()
			break
		}
	}
	return port
}

func address(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

func (d *daemon) running() bool { return d.proc != nil && !d.proc.Exited() }

// start runs the server for the first time, on a free port.
func (d *daemon) start(ctx context.Context) error {
	var err error
	for range portAttempts {
		d.port = d.pickPort()
		if err = d.launch(ctx); !errors.Is(err, errPortTaken) {
			break
		}
	}
	return err
}

// restart runs the server again on its port, unless it is running.
func (d *daemon) restart(ctx context.Context) error {
	if d.running() {
		return nil
	}
	var err error
	for range portAttempts {
		if err = d.launch(ctx); !errors.Is(err, errPortTaken) {
			break
		}
	}
	return err
}

func (d *daemon) launch(ctx context.Context) error {
	log, err := os.Create(d.logPath)
	if err != nil {
		return fmt.Errorf("start %s: %w", d.name, err)
	}
	defer func() { _ = log.Close() }()
	cmd := d.command(d.port)
	cmd.Stdout, cmd.Stderr = log, log
	d.proc, err = supervise.Start(cmd, d.cleanup)
	if err != nil {
		return fmt.Errorf("start %s: %w", d.name, err)
	}
	err = poll(ctx, d.name+" to start", func(context.Context) error {
		exited := d.proc.Exited()
		switch text := d.log(); {
		case exited && strings.Contains(text, "Address already in use"):
			return permanentError{errPortTaken}
		case exited:
			return permanentError{errors.New("it exited")}
		case !strings.Contains(text, d.ready):
			return errors.New("it is not ready")
		}
		return nil
	})
	if err != nil {
		d.kill()
		return d.withLog(err)
	}
	return nil
}

func (d *daemon) kill() {
	if d.proc != nil {
		d.proc.Kill()
	}
}

// log returns what the server has written since it was last started.
func (d *daemon) log() string {
	text, err := os.ReadFile(d.logPath)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func (d *daemon) withLog(err error) error {
	return fmt.Errorf("%w; the log of %s ends:\n%s", err, d.name, lastLines(withoutShutdown(d.log())))
}

// withoutShutdown cuts a MongoDB log after its last error, which some fifty
// lines of orderly shutdown would otherwise push out of the tail.
func withoutShutdown(log string) string {
	at := max(strings.LastIndex(log, `"s":"E"`), strings.LastIndex(log, `"s":"F"`))
	if at < 0 || !strings.Contains(log[at:], `"Now exiting"`) {
		return log
	}
	line, _, _ := strings.Cut(log[at:], "\n")
	return log[:at+len(line)]
}

func lastLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	lines = lines[max(0, len(lines)-tailLines):]
	for i, line := range lines {
		if len(line) > tailLineBytes {
			lines[i] = line[:tailLineBytes] + "..."
		}
	}
	return strings.Join(lines, "\n")
}
