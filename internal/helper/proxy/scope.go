package proxy

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/agentd/agentd/internal/text/logins"
	"github.com/agentd/agentd/internal/text/settings"
	"github.com/agentd/agentd/policy"
)

// scope is the paths that a login is for.
type scope struct {
	logins.Login
	rule string // for events
	// base is the registry's path, and path its components.
	base string
	path []string
	// roots has path, and those of the registries beneath it.
	roots [][]string

	mu sync.Mutex
	// downloads is where a cargo index says that its crates are, once indexRead, if that is on the same server.
	downloads []string
	indexRead bool
}

// newScope reports false for a login whose own path is not plain.
func newScope(login logins.Login) (*scope, bool) {
	s := &scope{Login: login, rule: registriesRule + "[" + cmp.Or(login.KeptIn, "environment") + "]"}
	s.base, s.path = componentsOf(login.URL)
	s.roots = [][]string{s.path}
	for _, address := range login.Registries {
		if _, root := componentsOf(address); startsWith(root, s.path) {
			s.roots = append(s.roots, root)
		}
	}
	return s, s.base != ""
}

// mask hides the header's value, less its scheme.
func (s *scope) mask() mask { return mask{s.Value[strings.LastIndexByte(s.Value, ' ')+1:]} }

// route says what is done with a request.
type route struct {
	// inRegistry says that its path lies in a scope, and lent is the narrowest of those for which it is a fetch.
	inRegistry bool
	lent       *scope
	// cleaned is the path as it must be sent with a token.
	cleaned string
}

func (g *registry) routeOf(r *http.Request) (found route) {
	cleaned, components := cleanPath(r.URL.EscapedPath())
	if cleaned == "" || gitServices().MatchString(lenient(components)) {
		return found
	}
	found.cleaned = cleaned
	try := func(s *scope, root []string) {
		if !startsWith(components, root) {
			return
		}
		found.inRegistry = true
		narrower := found.lent == nil || len(s.path) > len(found.lent.path)
		if narrower && fetches(s.Protocol, r.Method, components, root) {
			found.lent = s
		}
	}
	for _, s := range g.scopes {
		for _, root := range s.roots {
			try(s, root)
		}
	}
	if found.lent != nil {
		return found
	}
	for _, s := range g.scopes {
		if downloads := g.downloadsOf(r.Context(), s); downloads != nil {
			try(s, downloads)
		}
	}
	return found
}

func startsWith(components, prefix []string) bool {
	return slices.Equal(prefix, components[:min(len(prefix), len(components))])
}

// downloadsOf asks a cargo index where its crates are, since cargo may have the answer from an earlier day.
func (g *registry) downloadsOf(ctx context.Context, s *scope) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.CargoVariable == "" || s.indexRead {
		return s.downloads
	}
	target := g.url(path.Join(s.base, "config.json"), "")
	request := &http.Request{Method: http.MethodGet, URL: target, Header: http.Header{s.Header: {s.Value}}}
	g.use(s, request.Method, target)
	answer, err := g.transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return nil
	}
	defer answer.Body.Close()
	var index struct {
		Downloads string `json:"dl"`
	}
	s.indexRead = answer.StatusCode < http.StatusInternalServerError
	if json.NewDecoder(io.LimitReader(answer.Body, maxHeader)).Decode(&index) == nil {
		s.downloads = fixedPart(index.Downloads, g.Origin)
	}
	return s.downloads
}

// fixedPart returns the components that all URLs made from a template such as https://host/dl/{crate} begin with,
// or nil if they are not at origin.
func fixedPart(template string, origin policy.Origin) []string {
	if fixed, _, varies := strings.Cut(template, "{"); varies {
		template = fixed[:strings.LastIndexByte(fixed, '/')+1]
	}
	u, err := url.Parse(template)
	if err != nil {
		return nil
	}
	cleaned, components := cleanPath(u.EscapedPath())
	if at, ok := policy.OriginOf(u); !ok || at != origin || cleaned == "" {
		return nil
	}
	return append([]string{}, components...)
}

// hasOwnLogin reports whether a request has a secret that the sandbox holds itself, which is left as it is. What a
// tool makes of settings without their secrets, or of a variable that was dropped, is none.
func hasOwnLogin(r *http.Request) bool {
	value := r.Header.Get("Authorization")
	if _, password, basic := r.BasicAuth(); basic {
		value = password
	}
	value = strings.TrimSpace(strings.TrimPrefix(value, "Bearer"))
	return value != "" && !strings.Contains(value, settings.Placeholder) && !strings.Contains(value, "${")
}
