package faultnet

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestSlowLinkDelaysALongMessageOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const delay, size = time.Second, 32 * packetBytes
		link := newLink()
		link.Slow(delay)
		server, from := net.Pipe()
		to, client := net.Pipe()
		go newSession(link, to).forward(toClient, from, to, readBytes)

		began := time.Now()
		if _, err := server.Write(make([]byte, size)); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadFull(client, make([]byte, size)); err != nil {
			t.Fatal(err)
		}
		if took := time.Since(began); took != delay {
			t.Errorf("the message took %v with a delay of %v", took, delay)
		}
		_ = server.Close()
		link.Close()
	})
}
