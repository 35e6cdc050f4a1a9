package main

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const (
	resolverVariable = "TIDEMARK_TEST_RESOLVER"
	argsVariable     = "TIDEMARK_TEST_ARGS"
)

// TestChildProcess is the process that the other tests of this file start. It runs main with a fake resolver. If that
// resolver is "crash", the first lookup crashes the process.
func TestChildProcess(*testing.T) {
	resolver := os.Getenv(resolverVariable)
	if resolver == "" {
		return
	}
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		if resolver == "crash" {
			go panic("a bug")
			select {}
		}
		return net.Dial("udp", resolver)
	}}
	os.Args = strings.Fields(os.Getenv(argsVariable))
	main()
}

// runChild runs `tidemark run` on a source whose URL has this host.
func runChild(t *testing.T, resolver, url string) (syscall.WaitStatus, string) {
	t.Helper()
	dir := t.TempDir()
	file := "name: shop\nsource: {mongodb: {url: '" + url + "', database: shop}}\n" +
		"sinks: {a: {postgres: {url: 'postgres://127.0.0.1:1/shop', tables: {orders: {}}}}}\n"
	if err := os.WriteFile(filepath.Join(dir, "tidemark.yaml"), []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(os.Args[0], "-test.run=^TestChildProcess$")
	cmd.Env = append(os.Environ(), resolverVariable+"="+resolver, argsVariable+"=tidemark run", "GOTRACEBACK=")
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	exit, failed := errors.AsType[*exec.ExitError](err)
	if !failed || strings.Contains(string(output), "s3cret") {
		t.Fatalf("got %v:\n%s", err, output)
	}
	return exit.Sys().(syscall.WaitStatus), string(output)
}

// startResolver starts a DNS server on loopback that answers every query with this response code.
func startResolver(t *testing.T, code byte) (address string) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		for message := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(message)
			if err != nil {
				return
			}
			const isResponse, recursionAvailable = 0x80, 0x80
			message[2], message[3] = message[2]|isResponse, recursionAvailable|code
			_, _ = conn.WriteTo(message[:n], from) // the client asks again
		}
	}()
	return conn.LocalAddr().String()
}

// The systemd unit restarts the process unless it exits with exitUsage or exitHalted.
func TestFailedLookupIsAnOutage(t *testing.T) {
	const serverFailure, noSuchName = 2, 3
	for _, code := range []byte{serverFailure, noSuchName} {
		status, output := runChild(t, startResolver(t, code), "mongodb+srv://user:s3cret@cluster.example.test/")
		if status.ExitStatus() != exitFailed || !strings.Contains(output, "cluster.example.test") || !strings.Contains(output, "#source-unreachable") {
			t.Errorf("after the response code %d, the exit status is %d:\n%s", code, status.ExitStatus(), output)
		}
	}
}

func TestCrashIsNotTakenForAWrongConfiguration(t *testing.T) {
	status, output := runChild(t, "crash", "mongodb+srv://cluster.example.test/")
	if !status.Signaled() || status.Signal() != syscall.SIGABRT || !strings.Contains(output, "panic: a bug") {
		t.Errorf("the exit status is %d:\n%s", status.ExitStatus(), output)
	}
}

func TestUnsupportedServiceIsNamedWithoutConnecting(t *testing.T) {
	const serverFailure = 2
	status, output := runChild(t, startResolver(t, serverFailure), "mongodb://user:s3cret@example.docdb.amazonaws.com:27017/")
	if status.ExitStatus() != exitUsage || !strings.Contains(output, "is Amazon DocumentDB, which is not supported") {
		t.Errorf("the exit status is %d:\n%s", status.ExitStatus(), output)
	}
}
