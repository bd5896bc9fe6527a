package server

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
)

var errParameter = errors.New("there is no such parameter")

func (s *Server) events(c *call) (err error) {
	query := c.URL.Query()
	f := audit.Filter{Sandbox: query.Get("sandbox"), Grep: query.Get("grep"), Viewer: c.caller.Viewer()}
	var follow bool
	for key := range query {
		switch value := query.Get(key); key {
		case "sandbox", "grep":
		case "kind":
			f.Kind = audit.Kind(value)
			if f.Kind != "" && !slices.Contains(audit.Kinds, f.Kind) {
				err = fmt.Errorf("use one of %v", audit.Kinds)
			}
		case "label":
			f.Labels, err = audit.ParseLabels(query[key])
		case "denied":
			f.Denied, err = strconv.ParseBool(value)
		case "follow":
			follow, err = strconv.ParseBool(value)
		case "since":
			f.Since, err = time.Parse(time.RFC3339Nano, value)
		default:
			err = errParameter
		}
		if err != nil {
			return api.BadRequest.Errorf("%s=%q: %v", key, query.Get(key), err)
		}
	}
	s.manager.Sync(c.caller, f.Sandbox)
	c.w.Header().Set("Content-Type", "application/x-ndjson")
	out := bufio.NewWriterSize(c.w, 32<<10)
	var idle func() error
	if follow {
		idle = func() error { return errors.Join(out.Flush(), http.NewResponseController(c.w).Flush()) }
	}
	err = s.manager.Log.EachLine(c.Context(), f, func(line []byte) error {
		_, _ = out.Write(line) // its error stays for the next call
		return out.WriteByte('\n')
	}, idle)
	if err != nil || out.Flush() != nil {
		panic(http.ErrAbortHandler) // so that the client cannot take a part for the whole
	}
	return nil
}

// verify is for any user: its answer holds seqs and a hash, which their own events show too.
func (s *Server) verify(c *call) error {
	var anchors []audit.Anchor
	for key, values := range c.URL.Query() {
		for _, value := range values {
			a, err := audit.ParseAnchor(value)
			if key != "anchor" {
				err = errParameter
			}
			if err != nil {
				return api.BadRequest.Errorf("%s=%q: %v", key, value, err)
			}
			anchors = append(anchors, a)
		}
	}
	s.manager.Log.Flush()
	v, err := s.manager.Log.Verify(c.Context(), anchors)
	if err != nil {
		return api.Failed.Errorf("%v", err)
	}
	return c.reply(v, nil)
}
