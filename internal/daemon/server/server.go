// Package server serves the control API, and decides who may call what.
package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/sandbox"
)

const readTimeout = 30 * time.Second

// Server is the API of one manager.
type Server struct {
	manager      *sandbox.Manager
	quotas       *quotas
	http, inside http.Server
	// connections counts those that are open, and lastUse is when one last closed.
	connections, lastUse atomic.Int64
}

// CheckSocket fails if another daemon is listening at path, or something else lies there.
func CheckSocket(path string) error {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket; choose another --socket", path)
	}
	// A daemon that was killed while it forked leaves its socket with the child, until that executes.
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		conn, err := net.Dial("unix", path)
		if err != nil {
			return nil //nolint:nilerr // nobody listens
		}
		if conn.Close(); time.Now().After(deadline) {
			return fmt.Errorf("another agentd is listening on %s; stop it first, or choose another --socket", path)
		}
	}
}

// New returns a server that does not listen yet.
func New(m *sandbox.Manager) *Server {
	s := &Server{manager: m, quotas: &quotas{users: map[uint32]*usage{}}}
	s.lastUse.Store(time.Now().UnixNano())
	mux := http.NewServeMux()
	for _, route := range append(s.routes(), s.explainRoutes()...) {
		mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := s.serve(route, &request{Request: r, w: w}); err != nil {
				fail(w, err)
			}
		})
	}
	s.http = http.Server{
		Handler: mux, ReadHeaderTimeout: readTimeout, MaxHeaderBytes: 16 << 10,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, c.(*peer))
		},
	}
	return s
}

// Listen serves on a socket that every user may connect to.
func (s *Server) Listen(path string) error {
	if err := cmp.Or(CheckSocket(path), os.MkdirAll(filepath.Dir(path), 0o755)); err != nil {
		return err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The mode is set by the umask, so that it is right from the first moment.
	umask := syscall.Umask(0o111)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	syscall.Umask(umask)
	if err != nil {
		return err
	}
	s.serveInside()
	go s.http.Serve(peerListener{listener, s}) //nolint:errcheck // it ends when Stop closes the listener
	return nil
}

func fail(w http.ResponseWriter, err error) {
	failure, ok := errors.AsType[*api.Error](err)
	if !ok {
		slog.Error("a request failed", "error", err)
		failure = api.Failed.Errorf("%v", err)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(failure.Status)
	_ = json.NewEncoder(w).Encode(failure) // the caller may be gone
}

// Idle returns for how long there has been no connection.
func (s *Server) Idle() time.Duration {
	if s.connections.Load() > 0 {
		return 0
	}
	return time.Since(time.Unix(0, s.lastUse.Load()))
}

// Stop removes the socket, and gives the requests under way a moment to finish.
func (s *Server) Stop() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	s.inside.Close()
	if s.http.Shutdown(ctx) != nil {
		s.http.Close()
	}
}
