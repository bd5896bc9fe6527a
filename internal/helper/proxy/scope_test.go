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
		s, _ := newScope(logins.Login{Protocol: logins.Npm, URL: "https://registry.test" + path, Value: value})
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
		if s := g.routeOf(httptest.NewRequest(method, target, nil)).lent; s != nil {
			got = s.Value
		}
		if got != want {
			t.Errorf("%s gets the token %q, want %q", request, got, want)
		}
	}
}

func TestOnlyWhatFetchingNeedsGetsTheToken(t *testing.T) {
	// A server's other pages, which no login for all of it may open.
	const others = `/api/v4/user /api/v4/projects/1/variables /api/v4/projects/1/repository/files/a /api/v4/runners/1
		/api/v4/projects/1/terraform/state/a /api/v4/projects/1/jobs/2/trace /artifactory/api/system/configuration
		/artifactory/api/npm/auth /artifactory/api/npm/r/auth/a /artifactory/api/npm/r/auth/@a%2fb-1.0.tgz
		/artifactory/api/security/apiKey /service/rest/v1/script /service/siesta/usertoken/current /-/npm/v1/user
		/-/verdaccio/data/packages /api/user_tokens/search /user/settings/applications`
	for _, c := range []struct {
		protocol logins.Protocol
		wants    string
	}{
		{logins.Npm, `/a /a/1.0.0 /a/latest /@s%2fa /@s/a /a/-/a-1.0.0.tgz /-/package/@s%2fa/dist-tags /-/whoami
			/download/@s/a/1.0.0/6e76618 /artifactory/api/npm/r/a /artifactory/api/npm/r/@s/a/-/@s/a-1.0.0.tgz
			/artifactory/api/npm/r/auth /repository/r/a /nexus/repository/r/a /npm/r/a /api/v4/packages/npm/@s%2fa
			/api/v4/projects/1/packages/npm/a /api/v4/projects/1/packages/npm/@s/a/-/@s/a-0.0.1.tgz /named/here/a`},
		{logins.Python, `/simple/ /simple/a/ /a/ /a/index.html /+simple/a/ /+f/1/2/a-1.0.tar.gz /pypi/a/json
			/files/5f2/a-1.0-py3-none-any.whl /simple/a/1.0/a-1.0%2Bcpu.whl.metadata /packages/a/1.0/a-1.0.zip`},
		{logins.Go, "/a.test/!b/@v/list /a.test/b/@v/v1.0.0.zip /a.test/b/@latest /sumdb/s.test/supported"},
		{logins.Cargo, `/config.json /1/a /3/a/abc /se/rd/serde /api/v1/crates/a/1.0.0/download
			/crates/a/a-1.0.0.crate /crates/a/1.0.0`},
		{logins.Maven, `/g/a/1.0/a-1.0.pom /g/a/1.0/a-1.0-sources.jar.sha1 /g/a/maven-metadata.xml
			/g/a/main-SNAPSHOT/a-main-20260101.1-1.module /archetype-catalog.xml /g/a/1.0/ivy-1.0.xml`},
	} {
		login := logins.Login{Protocol: c.protocol, URL: "https://registry.test/"}
		login.Registries = []string{"https://registry.test/named/here"}
		s, _ := newScope(login)
		g := registry{scopes: []*scope{s}}
		for paths, want := range map[string]bool{c.wants: true, others: false} {
			for path := range strings.FieldsSeq(paths) {
				if got := g.routeOf(httptest.NewRequest("GET", path, nil)).lent != nil; got != want {
					t.Errorf("%s: %s gets the token: %v", c.protocol, path, got)
				}
			}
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
