package sink

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/version"
)

// headers are those of every request. No error repeats a value, or a line of the file.
type headers struct {
	http.Header
	secrets []string // longest first
}

func (c *Config) readHeaders(dir string) (headers, error) {
	h := headers{Header: http.Header{
		"Content-Type": {"application/json"}, "User-Agent": {"agentd/" + version.Version},
	}}
	for name, value := range c.Headers {
		if problem := h.add(name, value); problem != "" {
			return h, fmt.Errorf("an entry of headers %s", problem)
		}
	}
	if c.HeadersFile != "" {
		data, err := readFile(dir, c.HeadersFile, "headers_file", true)
		if err != nil {
			return h, err
		}
		found := false
		for i, line := range strings.Split(string(data), "\n") {
			line = strings.TrimSpace(line)
			if line == "" || line[0] == '#' {
				continue
			}
			found = true
			name, value, _ := strings.Cut(line, ":")
			if problem := h.add(name, strings.TrimSpace(value)); problem != "" {
				return h, fmt.Errorf("%s:%d: the line %s", c.HeadersFile, i+1, problem)
			}
		}
		if !found {
			return h, fmt.Errorf(`headers_file %s holds no header; write one a line, as "Name: value"`, c.HeadersFile)
		}
	}
	slices.SortFunc(h.secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	return h, nil
}

var ownHeaders = []string{
	"Host", "Content-Type", "Content-Encoding", "Content-Length", "Transfer-Encoding", "Accept-Encoding",
}

func (h *headers) add(name, value string) (problem string) {
	switch {
	case !httpguts.ValidHeaderFieldName(name), !httpguts.ValidHeaderFieldValue(value), strings.TrimSpace(value) == "":
		return `is not a header; write it as "Name: value"`
	case slices.Contains(ownHeaders, http.CanonicalHeaderKey(name)):
		return fmt.Sprintf("sets %s, which agentd does itself; remove it", name)
	}
	h.Set(name, value)
	// The last word is the token of "Bearer TOKEN". Anything shorter than this is no secret.
	for _, s := range []string{value, value[strings.LastIndexByte(value, ' ')+1:]} {
		if len(s) >= 6 {
			h.secrets = append(h.secrets, s)
		}
	}
	return ""
}

// redact makes a receiver's words, which may quote the request, fit for a log.
func (h *headers) redact(s string) string {
	for _, secret := range h.secrets {
		s = strings.ReplaceAll(s, secret, "***")
	}
	return text.Line(text.Clip(s, 512))
}
