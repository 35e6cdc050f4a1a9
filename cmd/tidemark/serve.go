package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/tidemark-cdc/tidemark/monitor"
)

const (
	requestTimeout = 10 * time.Second
	idleTimeout    = 2 * time.Minute // longer than a usual scrape interval
	maxHeaderBytes = 64 << 10
)

// serve starts the status page and the metrics on the configured http address, if there is one, and attaches the
// streams to them.
func (a *app) serve(env *setup) (stop func(), err error) {
	if env.file.HTTP == "" {
		return func() {}, nil
	}
	listener, err := net.Listen("tcp", env.file.HTTP)
	if errors.Is(err, syscall.EADDRINUSE) {
		err = fmt.Errorf("%w; stop what uses that port, or give each process its own port, as with http: 127.0.0.1:${PORT}", err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: http: %w", a.configPath, err)
	}
	m := monitor.New()
	for i := range env.streams {
		env.streams[i].options = append(env.streams[i].options, m.Option())
	}
	server := &http.Server{
		Handler: m, ReadHeaderTimeout: requestTimeout, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout,
		IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes, ErrorLog: slog.NewLogLogger(a.log.Handler(), slog.LevelWarn),
	}
	a.log.Info("serving the status page", "url", "http://"+listener.Addr().String()+"/")
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			a.log.Error("the status page is no longer served; the streams continue", "error", err)
		}
	}()
	return func() { _ = server.Close() }, nil // the process is ending
}
