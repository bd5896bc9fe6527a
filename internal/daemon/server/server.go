// Package server serves the control API, and decides who may call what.
package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/agentd/agentd/internal/daemon/sandbox"
	"github.com/agentd/agentd/internal/linux/cgroup"
)

const readTimeout = 30 * time.Second

// Server is the API of one manager.
type Server struct {
	*quotas
	manager         *sandbox.Manager
	control, inside *http.Server
}

// New returns a server that does not listen yet.
func New(m *sandbox.Manager) *Server {
	s := &Server{manager: m, quotas: newQuotas(), inside: newHTTP(insideMux())}
	s.inside.IdleTimeout = readTimeout
	s.control = newHTTP(guard{m, s.quotas, cgroup.Confined}.mux(s.routes()))
	return s
}

func newHTTP(mux *http.ServeMux) *http.Server {
	return &http.Server{
		Handler: mux, ReadHeaderTimeout: readTimeout, MaxHeaderBytes: 16 << 10,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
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
		conn.Close()
		if time.Now().After(deadline) {
			return fmt.Errorf("another agentd is listening on %s; stop it first, or choose another --socket", path)
		}
	}
}

// Listen serves on a socket that every user may connect to.
func (s *Server) Listen(path string) error {
	if err := CheckSocket(path); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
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
	open, stop := context.WithCancel(context.Background())
	go s.inside.Serve(ownListener{s.manager.OwnConns(), open.Done(), stop}) //nolint:errcheck // it ends with Stop
	go s.control.Serve(peerListener{listener, s.quotas})                    //nolint:errcheck // it ends with Stop
	return nil
}

// Stop removes the socket, and gives the calls under way a moment to finish.
func (s *Server) Stop() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	s.inside.Close()
	if s.control.Shutdown(ctx) != nil {
		s.control.Close()
	}
}
