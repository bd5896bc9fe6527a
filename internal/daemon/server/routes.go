package server

import (
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/sandbox"
)

type route struct {
	pattern string
	who     authority
	handle  handler
}

// routes are those of the control socket.
func (s *Server) routes() []route {
	m, q := s.manager, s.quotas
	return []route{
		{"GET /v1/host", anyUser, func(c *call) error { return c.reply(m.Host(), nil) }},
		{"GET /v1/users/{name}", rootOnly, func(c *call) error {
			return c.reply(sandbox.LookupUser(c.PathValue("name")))
		}},
		{"GET /v1/events", anyUser, s.events},
		{"GET /v1/audit/verify", anyUser, s.verify},
		{"GET /v1/explanation", anyUser, func(c *call) error {
			return c.reply(m.Explain(c.Context(), c.caller, c.URL.Query().Get("sandbox")))
		}},
		{"GET /v1/sandboxes", anyUser, func(c *call) error { return c.reply(m.List(c.caller), nil) }},
		{"POST /v1/sandboxes", anyUser, takesPID(withBody(q, func(c *call, in api.CreateMessage) error {
			return c.reply(m.Create(c.caller, in))
		}))},
		{"GET /v1/sandboxes/{sandbox}", owner, func(c *call) error { return c.describe(nil) }},
		{"POST /v1/sandboxes/{sandbox}/processes", owner, takesPID(withBody(q, join))},
		{"POST /v1/sandboxes/{sandbox}/listener", owner, takesPID(withBody(q, listen))},
		{"POST /v1/sandboxes/{sandbox}/reload", owner, withBody(q, reload)},
		{"POST /v1/sandboxes/{sandbox}/grant", owner, withBody(q, grant)},
		{"POST /v1/sandboxes/{sandbox}/pause", owner, pause},
		{"POST /v1/sandboxes/{sandbox}/resume", owner, resume},
		{"POST /v1/sandboxes/{sandbox}/kill", recentOwner, kill},
		{"GET /v1/sandboxes/{sandbox}/summary", recentOwner, summary},
		{"GET /v1/requests", anyUser, func(c *call) error { return c.reply(m.Pending(c.caller), nil) }},
		{"POST /v1/requests/{request}/approve", requestOwner, withBody(q, approve)},
		{"POST /v1/requests/{request}/reject", requestOwner, reject},
		{"/", anyUser, func(c *call) error {
			return api.NotFound.Errorf("there is no route %s %s; agentd may be older than this client",
				c.Method, c.URL.Path)
		}},
	}
}

func join(c *call, in api.JoinMessage) error       { return c.reply(c.sandbox.Join(c.caller, in)) }
func listen(c *call, in api.ListenerMessage) error { return c.describe(c.sandbox.Listen(in)) }
func reload(c *call, in api.ReloadMessage) error   { return c.reply(c.sandbox.Reload(c.caller, in)) }
func grant(c *call, in api.GrantMessage) error     { return c.reply(c.sandbox.Grant(c.caller, in)) }

func pause(c *call) error   { return c.describe(c.sandbox.Pause(true)) }
func resume(c *call) error  { return c.describe(c.sandbox.Pause(false)) }
func kill(c *call) error    { return c.reply(c.sandbox.End(""), nil) }
func summary(c *call) error { return c.reply(c.sandbox.Summary(), nil) }
func reject(c *call) error  { return c.reply(c.sandbox.Reject(c.caller, c.PathValue("request"))) }

func approve(c *call, in api.Term) error {
	return c.reply(c.sandbox.Approve(c.caller, c.PathValue("request"), in))
}

// describe replies with the sandbox as it is after a change, unless that failed.
func (c *call) describe(err error) error { return c.reply(c.sandbox.Describe(), err) }

// call is one use of a route. The guard fills in who makes it, and which sandbox it is about.
type call struct {
	*http.Request
	w       http.ResponseWriter
	caller  api.Caller
	sandbox *sandbox.Sandbox
}

// connKey finds the connection in a call's context.
type connKey struct{}

func (c *call) peer() *peer { return c.Context().Value(connKey{}).(*peer) }

// handler replies to a call, or returns an error to be sent instead.
type handler func(*call) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(&call{Request: r, w: w})
	if err == nil {
		return
	}
	failure, ok := errors.AsType[*api.Error](err)
	if !ok {
		slog.Error("a request failed", "error", err)
		failure = api.Failed.Errorf("%v", err)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(failure.Status)
	_ = json.NewEncoder(w).Encode(failure) // the caller may be gone
}

// reply sends body as JSON, unless there is an error.
func (c *call) reply(body any, err error) error {
	if err == nil {
		c.w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(c.w).Encode(body) // the caller may be gone
	}
	return err
}

// decode is strict: a field that is not understood could be a rule that would not hold.
func decode[In any](c *call, limit int64) (in In, err error) {
	conn := http.NewResponseController(c.w)
	_ = conn.SetReadDeadline(time.Now().Add(readTimeout)) // every connection here supports it
	decoder := json.NewDecoder(http.MaxBytesReader(c.w, c.Body, limit))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&in); err != nil {
		if _, tooBig := errors.AsType[*http.MaxBytesError](err); tooBig {
			return in, api.OverQuota.Errorf("the request is larger than %d MiB; make it smaller", limit>>20)
		}
		return in, api.BadRequest.Errorf("cannot read the request: %v", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return in, api.BadRequest.Errorf("the request goes on after its JSON object")
	}
	_ = conn.SetReadDeadline(time.Time{})
	return in, nil
}

// withBody reads and handles a message, within the caller's quota of work.
func withBody[In any](q *quotas, handle func(*call, In) error) handler {
	return func(c *call) error {
		done, err := q.startWork(c.Context(), c.caller.UID())
		if err != nil {
			return err
		}
		defer done()
		in, err := decode[In](c, maxBody)
		if err != nil {
			return err
		}
		return handle(c, in)
	}
}
