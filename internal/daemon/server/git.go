package server

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/hostgit"
)

// callGit reads and answers at once, since git's protocol goes back and forth.
func callGit(c *call) error {
	conn := http.NewResponseController(c.w)
	_ = conn.EnableFullDuplex() // every connection here supports this, and deadlines
	c.w.Header().Set("Connection", "close")
	in := &endingReader{from: c.Body}
	defer in.end(conn)
	var message api.GitCall
	if err := json.Unmarshal([]byte(c.URL.Query().Get("call")), &message); err != nil {
		return api.BadRequest.Errorf("cannot read the call: %v", err)
	}
	out := flushingWriter{c.w, conn}
	calls := c.sandbox.Git()
	status, printed, err := calls.Call(c.Context(), message, hostgit.Stream{In: in, Out: out, Allowed: func() {
		c.w.Header().Set("Content-Type", "application/octet-stream")
		_ = conn.Flush() // if the caller has gone, its context ends
	}})
	if err == nil {
		c.w.Header().Set(http.TrailerPrefix+api.GitStatusTrailer, strconv.Itoa(status))
		c.w.Header().Set(http.TrailerPrefix+api.GitErrorsTrailer, url.QueryEscape(printed))
	}
	return err
}

type flushingWriter struct {
	to   io.Writer
	conn *http.ResponseController
}

func (w flushingWriter) Write(p []byte) (int, error) {
	size, err := w.to.Write(p)
	if err != nil {
		return size, err
	}
	return size, w.conn.Flush()
}

// endingReader is a request's body, which must not be read once its handler has returned.
type endingReader struct {
	mu    sync.Mutex
	from  io.Reader
	ended bool
}

func (r *endingReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return 0, io.EOF
	}
	return r.from.Read(p)
}

// end cuts short a read that is waiting.
func (r *endingReader) end(conn *http.ResponseController) {
	_ = conn.SetReadDeadline(time.Now())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
}
