package proxy

import (
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/text/logins"
	"github.com/agentd/agentd/policy"
)

func TestWhichRequestsGetWhichToken(t *testing.T) {
	var g registry
	for value, path := range map[string]string{"wide": "/api/npm/", "narrow": "/api/npm/group%2Fapp"} {
		s, _ := newScope(logins.Login{URL: "https://registry.test" + path, Value: value})
		g.scopes = append(g.scopes, s)
	}
	for request, want := range map[string]string{
		"GET /api/npm/a": "wide", "HEAD /api/npm/@scope%2fa": "wide", "GET /api/npm/user/-/user-1.0.0.tgz": "wide",
		"GET /api/npm/group%2fapp/a": "narrow", "GET /api/npm/group%2Fapp/../a": "wide",
		"POST /api/npm/-/npm/v1/security/audits/quick": "wide", "GET /api/npm/-/v1/search?text=a": "wide",

		"GET /api": "", "GET /api/npm2/a": "", "GET /api/npm/../a": "", "GET /api/npm/..%2fa": "",
		"GET /api/npm/..;/a": "", "PUT /api/npm/a": "", "DELETE /api/npm/a": "", "POST /api/npm/-/v1/login": "",
		"GET /api/npm/-/npm/v1/tokens": "", "GET /api/npm/-/NPM//v1/%74okens/": "", "GET /api/npm/-%2fuser/a": "",
		"GET /api/npm/auth": "", "GET /api/npm/team/auth/scope": "", "GET /api/npm/a.git/info/refs": "",
		"POST /api/npm/-/package/a/-/npm/v1/security/audits": "", "POST /api/npm/-/npm/v1/security/audits/a": "",
	} {
		method, target, _ := strings.Cut(request, " ")
		got := ""
		if s, cleaned := g.scopeOf(httptest.NewRequest(method, target, nil)); s != nil && fetches(method, cleaned) {
			got = s.Value
		}
		if got != want {
			t.Errorf("%s gets the token %q, want %q", request, got, want)
		}
	}
}

func TestCratesMustBeAtTheIndexsOrigin(t *testing.T) {
	origin := policy.Origin{Host: "registry.test", Port: 443, TLS: true}
	for template, want := range map[string][]string{
		"https://registry.test/api/v1/crates": {"api", "v1", "crates"}, "https://registry.test:443/{crate}": {},
		"https://REGISTRY.test/dl/a-{crate}/{version}": {"dl"},
		"https://files.test/dl":                        nil, "http://registry.test:443/dl": nil, "": nil,
		"https://registry.test{crate}/dl": nil,
	} {
		if got := fixedPart(template, origin); !slices.Equal(got, want) || (got == nil) != (want == nil) {
			t.Errorf("%s: got %q, want %q", template, got, want)
		}
	}
}
