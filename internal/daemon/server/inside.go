package server

import (
	"context"
	"net"
	"net/http"
	"sync"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/sandbox"
)

// insideRoutes are all that a sandbox can ask on its own socket. None gives it a right.
func (s *Server) insideRoutes() map[string]func(*request) error {
	return map[string]func(*request) error{
		"GET /v1/explanation":      func(r *request) error { return reply(r, r.sandbox.Explain(), nil) },
		"POST /v1/explanation/new": func(r *request) error { return reply(r, r.sandbox.ExplainNew(), nil) },
		"GET /v1/tools":            func(r *request) error { return reply(r, r.sandbox.Tools(), nil) },
		"POST /v1/calls":           call,
		"/": func(r *request) error {
			return api.NotFound.Errorf("there is no route %s %s inside a sandbox", r.Method, r.URL.Path)
		},
	}
}

// explainRoutes join those of the control socket.
func (s *Server) explainRoutes() []route {
	return []route{{"GET /v1/explanation", anyUser, func(r *request) error {
		x, err := s.manager.Explain(r.Context(), r.caller, r.URL.Query().Get("sandbox"))
		return reply(r, x, err)
	}}}
}

type sandboxKey struct{}

// serveInside answers on every sandbox's own socket.
func (s *Server) serveInside() {
	mux := http.NewServeMux()
	for pattern, handle := range s.insideRoutes() {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			own := r.Context().Value(sandboxKey{}).(*sandbox.Sandbox)
			// A sandbox must not be able to use up its owner's quota, and so keep them from killing it.
			err := own.Admit(r.Context())
			if err == nil {
				err = handle(&request{Request: r, w: w, sandbox: own})
			}
			if err != nil {
				fail(w, err)
			}
		})
	}
	s.inside = http.Server{
		Handler: mux, ReadHeaderTimeout: readTimeout, IdleTimeout: readTimeout, MaxHeaderBytes: 16 << 10,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, sandboxKey{}, c.(sandbox.OwnConn).Sandbox)
		},
	}
	closed := make(chan struct{})
	go s.inside.Serve(ownListener{s.manager.OwnConns(), closed, sync.OnceFunc(func() { close(closed) })}) //nolint:errcheck // it ends with Stop
}

type ownListener struct {
	conns  <-chan sandbox.OwnConn
	closed chan struct{}
	close  func()
}

func (l ownListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l ownListener) Close() error {
	l.close()
	return nil
}

func (l ownListener) Addr() net.Addr { return &net.UnixAddr{Net: "unix"} }
