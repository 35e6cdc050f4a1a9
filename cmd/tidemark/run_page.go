package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"syscall"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/config"
)

const (
	requestTimeout = 10 * time.Second
	idleTimeout    = 2 * time.Minute // longer than a usual scrape interval
	maxHeaderBytes = 64 << 10
)

// pageServer serves the status page and the metrics of all the process's streams. A nil pageServer serves nothing.
type pageServer struct {
	address string // as the configuration gives it
	server  *http.Server
}

// listen serves the monitor on the configured address. It returns nil if there is none.
func (s *supervisor) listen(set *config.Set) (*pageServer, error) {
	if set.HTTP == "" {
		return nil, nil
	}
	listener, err := net.Listen("tcp", set.HTTP)
	if errors.Is(err, syscall.EADDRINUSE) {
		advice := "stop what uses that port, or give each process its own port, as with http: 127.0.0.1:${PORT}"
		if s.page != nil {
			advice += ". To change only the host of the address, restart the process"
		}
		err = fmt.Errorf("%w; %s", err, advice)
	}
	if err != nil {
		file := set.Files[slices.IndexFunc(set.Files, func(f *config.File) bool { return f.HTTP != "" })]
		return nil, fmt.Errorf("%s: http: %w", file.Path, err)
	}
	log := s.app.log
	server := &http.Server{
		Handler: s.monitor, ReadHeaderTimeout: requestTimeout, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout,
		IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	log.Info("serving the status page", "url", "http://"+listener.Addr().String()+"/")
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the status page is no longer served; the streams continue", "error", err)
		}
	}()
	return &pageServer{address: set.HTTP, server: server}, nil
}

func (p *pageServer) configured() string {
	if p == nil {
		return ""
	}
	return p.address
}

// close lets the replies that are being written finish, since one may tell an open page of a halt.
func (p *pageServer) close() {
	if p == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if p.server.Shutdown(ctx) != nil {
		_ = p.server.Close() // it fails only as Shutdown has
	}
}
