package server

import (
	"net"
	"net/http"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/sandbox"
)

// insideRoutes are all that a sandbox can ask on its own socket. None gives it a right.
var insideRoutes = map[string]handler{
	"GET /v1/explanation":      func(c *call) error { return c.reply(c.sandbox.Explain(), nil) },
	"POST /v1/explanation/new": explainNew,
	"GET /v1/pending":          awaitRequests,
	"GET /v1/tools":            func(c *call) error { return c.reply(c.sandbox.Tools().List(), nil) },
	"POST /v1/calls":           runTool,
	"POST /v1/git":             callGit,
	"/": func(c *call) error {
		return api.NotFound.Errorf("there is no route %s %s inside a sandbox", c.Method, c.URL.Path)
	},
}

func explainNew(c *call) error {
	query := c.URL.Query()
	return c.reply(c.sandbox.ExplainNew(api.HookCall{
		Failed: query.Get("failed") == "true", WouldWait: query.Get("would_wait") == "true",
	}))
}

func insideMux() *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, handle := range insideRoutes {
		mux.Handle(pattern, handler(func(c *call) error {
			c.sandbox = c.Context().Value(connKey{}).(sandbox.OwnConn).Sandbox
			// A sandbox must not be able to use up its owner's quota, and so keep them from killing it.
			if err := c.sandbox.Admit(c.Context()); err != nil {
				return err
			}
			return handle(c)
		}))
	}
	return mux
}

// maxToolCall bounds the message that runs a tool. The kernel takes no argument above 128 KiB.
const maxToolCall = 1 << 20

func runTool(c *call) error {
	in, err := decode[api.CallMessage](c, maxToolCall)
	if err != nil {
		return err
	}
	args := make([]string, len(in.Args))
	for i, arg := range in.Args {
		args[i] = string(arg)
	}
	return c.reply(c.sandbox.Tools().Call(c.Context(), in.Tool, args, func() {
		// A tool may take longer than a client waits for the header.
		c.w.Header().Set("Content-Type", "application/json")
		_ = http.NewResponseController(c.w).Flush() // if the caller has gone, its context ends
	}))
}

// ownListener accepts the connections to every sandbox's own socket.
type ownListener struct {
	conns  <-chan sandbox.OwnConn
	closed <-chan struct{}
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
