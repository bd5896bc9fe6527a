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

// Runs of a path's components, in lower case, that may stand anywhere in it.
var (
	// audits only read, although they are sent with POST. They end the path.
	audits = []string{
		"/-/npm/v1/security/advisories/bulk/", "/-/npm/v1/security/audits/", "/-/npm/v1/security/audits/quick/",
	}
	// accounts show or hand out tokens and passwords, even to a GET.
	accounts = []string{
		"/-/npm/v1/tokens/", "/-/npm/v1/user/", "/-/npm/v1/oidc/", "/-/user/", "/-/v1/login/", "/-/v1/done/",
		"/api/v1/me/", "/api/npm/auth/", "/api/npm/*/auth/*/", "/api/security/", "/access/api/",
		"/service/rest/", "/v2/token/", "/jwt/auth/", "/api/v4/personal_access_tokens/",
	}
	// gitServices are no part of a registry that shares their server, and have logins of their own.
	gitServices = []string{"/info/refs/", "/info/lfs/", "/git-upload-pack/", "/git-receive-pack/"}
)

// scope is the paths that a login is for.
type scope struct {
	logins.Login
	rule string // for events
	// base is the registry's path, and path its components.
	base string
	path []string

	mu sync.Mutex
	// downloads is where a cargo index says that its crates are, once indexRead, if that is on the same server.
	downloads []string
	indexRead bool
}

// newScope reports false for a login whose own path is not plain.
func newScope(login logins.Login) (*scope, bool) {
	u, err := url.Parse(login.URL)
	if err != nil {
		return nil, false
	}
	s := &scope{Login: login, rule: registriesRule + "[" + cmp.Or(login.KeptIn, "environment") + "]"}
	s.base, s.path = cleanPath(u.EscapedPath())
	return s, s.base != ""
}

// mask hides the header's value, less its scheme.
func (s *scope) mask() mask { return mask{s.Value[strings.LastIndexByte(s.Value, ' ')+1:]} }

// scopeOf returns the narrowest scope that holds a request's path, if any, and that path as it must be sent.
func (g *registry) scopeOf(r *http.Request) (found *scope, cleaned string) {
	cleaned, components := cleanPath(r.URL.EscapedPath())
	if cleaned == "" || holdsAny(cleaned, gitServices) {
		return nil, ""
	}
	for _, s := range g.scopes {
		if startsWith(components, s.path) && (found == nil || len(s.path) > len(found.path)) {
			found = s
		}
	}
	if found != nil {
		return found, cleaned
	}
	for _, s := range g.scopes {
		if downloads := g.downloadsOf(r.Context(), s); downloads != nil && startsWith(components, downloads) {
			return s, cleaned
		}
	}
	return nil, ""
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

// fetches reports whether a request with a cleaned path only reads packages.
func fetches(method, cleaned string) bool {
	switch method {
	case http.MethodGet, http.MethodHead:
		return !holdsAny(cleaned, accounts)
	case http.MethodPost:
		ends := func(audit string) bool { return strings.HasSuffix(cleaned+"/", audit) }
		return slices.ContainsFunc(audits, ends) && strings.Count(cleaned, "/-/") == 1 && !holdsAny(cleaned, accounts)
	}
	return false
}

// holdsAny reports whether one of the runs is in a path, as the most lenient server would read that.
func holdsAny(cleaned string, runs []string) bool {
	decoded, _ := url.PathUnescape(cleaned) // each of its parts was decoded before
	components := strings.FieldsFunc(strings.ToLower(decoded), func(r rune) bool { return r == '/' })
	same := func(wanted, name string) bool { return wanted == "*" || wanted == strings.TrimSuffix(name, ".json") }
	return slices.ContainsFunc(runs, func(run string) bool {
		wanted := strings.Split(strings.Trim(run, "/"), "/")
		for at := 0; at+len(wanted) <= len(components); at++ {
			if slices.EqualFunc(wanted, components[at:at+len(wanted)], same) {
				return true
			}
		}
		return false
	})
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
