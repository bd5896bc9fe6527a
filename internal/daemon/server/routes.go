package server

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/internal/daemon/sandbox"
)

// authority is who may call a route. Nothing inside a sandbox may call any.
type authority int

const (
	rootOnly authority = iota
	// anyUser routes act on, and show, only what is the caller's.
	anyUser
	// owner routes are for root and the user of the sandbox in their path.
	owner
	// recentOwner routes also answer for a sandbox that has just ended, with its summary.
	recentOwner
	// requestOwner routes are for root and the user of the sandbox that raised the request in their path.
	requestOwner
)

type route struct {
	pattern string
	who     authority
	handle  func(*request) error
}

// request is a call that has been authorised.
type request struct {
	*http.Request
	w       http.ResponseWriter
	caller  sandbox.Caller
	sandbox *sandbox.Sandbox
}

func (s *Server) routes() []route {
	m := s.manager
	pause := func(paused bool) func(*request) error {
		return func(r *request) error {
			err := r.sandbox.Pause(paused)
			return reply(r, r.sandbox.Describe(), err)
		}
	}
	return []route{
		{"GET /v1/host", anyUser, func(r *request) error { return reply(r, m.Host(), nil) }},
		{"GET /v1/users/{name}", rootOnly, func(r *request) error {
			u, err := sandbox.LookupUser(r.PathValue("name"))
			return reply(r, u, err)
		}},
		{"GET /v1/events", anyUser, s.events},
		{"GET /v1/audit/verify", anyUser, s.verify},
		{"GET /v1/sandboxes", anyUser, func(r *request) error { return reply(r, m.List(r.caller), nil) }},
		{"POST /v1/sandboxes", anyUser, withPID(s, func(r *request, in api.CreateRequest) (api.Joined, error) {
			return m.Create(r.caller, in)
		})},
		{"GET /v1/sandboxes/{sandbox}", owner, func(r *request) error { return reply(r, r.sandbox.Describe(), nil) }},
		{"POST /v1/sandboxes/{sandbox}/processes", owner, withPID(s, func(r *request, in api.JoinRequest) (api.Joined, error) {
			return r.sandbox.Join(r.caller, in)
		})},
		{"POST /v1/sandboxes/{sandbox}/listener", owner, withPID(s, func(r *request, in api.ListenerRequest) (api.Sandbox, error) {
			err := r.sandbox.Listen(in)
			return r.sandbox.Describe(), err
		})},
		{"POST /v1/sandboxes/{sandbox}/reload", owner, withBody(s, func(r *request, in api.ReloadRequest) (api.Reloaded, error) {
			return r.sandbox.Reload(r.caller, in)
		})},
		{"POST /v1/sandboxes/{sandbox}/grant", owner, withBody(s, func(r *request, in api.GrantRequest) (api.Reloaded, error) {
			return r.sandbox.Grant(r.caller, in)
		})},
		{"GET /v1/requests", anyUser, func(r *request) error { return reply(r, m.Pending(r.caller), nil) }},
		{"POST /v1/requests/{request}/approve", requestOwner, withBody(s, func(r *request, in api.Term) (api.Request, error) {
			return r.sandbox.Approve(r.caller, r.PathValue("request"), in)
		})},
		{"POST /v1/requests/{request}/reject", requestOwner, func(r *request) error {
			rejected, err := r.sandbox.Reject(r.caller, r.PathValue("request"))
			return reply(r, rejected, err)
		}},
		{"POST /v1/sandboxes/{sandbox}/pause", owner, pause(true)},
		{"POST /v1/sandboxes/{sandbox}/resume", owner, pause(false)},
		{"POST /v1/sandboxes/{sandbox}/kill", recentOwner, func(r *request) error { return reply(r, r.sandbox.End(""), nil) }},
		{"GET /v1/sandboxes/{sandbox}/summary", recentOwner, func(r *request) error { return reply(r, r.sandbox.Summary(), nil) }},
		{"/", anyUser, func(r *request) error {
			return api.NotFound.Errorf("there is no route %s %s; agentd may be older than this client", r.Method, r.URL.Path)
		}},
	}
}

// serve is the one place where authority is checked.
func (s *Server) serve(route route, r *request) (err error) {
	if r.caller, err = r.Context().Value(peerKey{}).(*peer).caller(); err != nil {
		return err
	}
	if err := s.quotas.admit(r.caller.UID); err != nil {
		return err
	}
	switch route.who {
	case rootOnly:
		if r.caller.UID != 0 {
			return api.Forbidden.Errorf("only root may do this")
		}
	case owner, recentOwner:
		key := r.PathValue("sandbox")
		if r.sandbox, err = s.manager.Find(r.caller, key); err != nil {
			if summary, ok := s.manager.Ended(r.caller, key); ok && route.who == recentOwner {
				return reply(r, summary, nil)
			}
			return err
		}
	case requestOwner:
		if r.sandbox, err = s.manager.FindRequest(r.caller, r.PathValue("request")); err != nil {
			return err
		}
	case anyUser:
	}
	return route.handle(r)
}

func reply[T any](r *request, body T, err error) error {
	if err == nil {
		r.w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(r.w).Encode(body) // the caller may be gone
	}
	return err
}

// decode is strict: a field that is not understood could be a rule that would not hold.
func decode[In any](r *request, limit int64) (in In, err error) {
	_ = http.NewResponseController(r.w).SetReadDeadline(time.Now().Add(readTimeout)) // every connection here supports it
	decoder := json.NewDecoder(http.MaxBytesReader(r.w, r.Body, limit))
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
	_ = http.NewResponseController(r.w).SetReadDeadline(time.Time{})
	return in, nil
}

func withBody[In, Out any](s *Server, handle func(*request, In) (Out, error)) func(*request) error {
	return func(r *request) error {
		done, err := s.quotas.work(r.Context(), r.caller.UID)
		if err != nil {
			return err
		}
		defer done()
		in, err := decode[In](r, maxRequest)
		if err != nil {
			return err
		}
		out, err := handle(r, in)
		return reply(r, out, err)
	}
}

func (s *Server) events(r *request) (err error) {
	query := r.URL.Query()
	f := audit.Filter{Sandbox: query.Get("sandbox"), Kind: audit.Kind(query.Get("kind")), Grep: query.Get("grep"), UID: r.caller.UID}
	var follow bool
	for key := range query {
		switch value := query.Get(key); key {
		case "sandbox", "grep":
		case "kind":
			if f.Kind != "" && !slices.Contains(audit.Kinds, f.Kind) {
				err = fmt.Errorf("use one of %v", audit.Kinds)
			}
		case "denied":
			f.Denied, err = strconv.ParseBool(value)
		case "follow":
			follow, err = strconv.ParseBool(value)
		case "since":
			f.Since, err = time.Parse(time.RFC3339Nano, value)
		default:
			err = errors.New("there is no such parameter")
		}
		if err != nil {
			return api.BadRequest.Errorf("%s=%q: %v", key, query.Get(key), err)
		}
	}
	s.manager.Sync(r.caller, f.Sandbox)
	r.w.Header().Set("Content-Type", "application/x-ndjson")
	out := bufio.NewWriterSize(r.w, 32<<10)
	var idle func() error
	if follow {
		idle = func() error { return errors.Join(out.Flush(), http.NewResponseController(r.w).Flush()) }
	}
	err = s.manager.Log.Lines(r.Context(), f, func(line []byte) error {
		_, _ = out.Write(line) // its error stays for the next call
		return out.WriteByte('\n')
	}, idle)
	if err != nil || out.Flush() != nil {
		panic(http.ErrAbortHandler) // so that the client cannot take a part for the whole
	}
	return nil
}

// verify is for any user: its answer holds seqs and a hash, which their own events show too.
func (s *Server) verify(r *request) error {
	var anchors []store.Anchor
	for key, values := range r.URL.Query() {
		for _, value := range values {
			a, err := store.ParseAnchor(value)
			if key != "anchor" {
				err = errors.New("there is no such parameter")
			}
			if err != nil {
				return api.BadRequest.Errorf("%s=%q: %v", key, value, err)
			}
			anchors = append(anchors, a)
		}
	}
	s.manager.Log.Flush()
	v, err := s.manager.Log.Verify(r.Context(), anchors)
	if err != nil {
		return api.Failed.Errorf("%v", err)
	}
	return reply(r, v, nil)
}
