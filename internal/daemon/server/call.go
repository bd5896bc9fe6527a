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

// call is one use of a route. The guard fills in who makes it, and which sandbox it is about.
type call struct {
	*http.Request
	w       http.ResponseWriter
	caller  api.Caller
	sandbox *sandbox.Sandbox
	changes api.Changes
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
		done, err := q.startWork(c.Context(), c.caller.Account())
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
