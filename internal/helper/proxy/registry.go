package proxy

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text/logins"
	"github.com/agentd/agentd/policy"
)

const (
	registriesRule = "registries"

	onlyFetches = "A registry's token is only for fetching packages, and this request does not look like that. " +
		"To publish, to manage the account or to get another file, run the command outside the sandbox."
	beyondLogin = "The server asks for a login, but the path lies outside the registry that has the token."
)

// Registries are the private registries that the user's tools log in to, and the hosts of credentials in place.
type Registries struct {
	Servers []Server
	// Rules say at which addresses they may be reached.
	Rules *policy.Rules
	Trust logins.Trust
}

// Server is an origin, with the logins for its paths.
type Server struct {
	policy.Origin
	Logins      []logins.Login
	Credentials []Route
}

// registry stands in for a Server. The sandbox's tools address that as they always do, so that lock files hold
// its real URLs, and the kernel leads their connections here.
type registry struct {
	policy.Origin
	scopes    []*scope
	dialer    *net.Dialer
	transport *http.Transport
	record    func(audit.Facts)
	// all includes this one. The kernel goes by address, which several may share.
	all         []*registry
	credentials []*forwarder
	certificate tls.Certificate
	// tunnels is set for one that gets its connections from the proxy that the sandbox's variables name.
	tunnels handover
}

// standIns are the registries of one proxy.
type standIns struct {
	all   []*registry
	ports []uint16
	trust Trust
}

func serveRegistries(c Registries, u upstream, sandbox client, failed chan<- error) (s standIns, _ error) {
	if len(c.Servers) == 0 {
		return s, nil
	}
	rules, err := policy.Compile(c.Rules)
	if err != nil {
		return s, err
	}
	var own tls.Certificate
	var roots *x509.CertPool // nil unless one of them has TLS
	if hosts := c.secureHosts(); hosts != nil {
		var authority *x509.Certificate
		if own, authority, err = certify(hosts); err != nil {
			return s, fmt.Errorf("make a certificate for the registries: %w", err)
		}
		if roots, s.trust, err = readTrust(c.Trust, authority); err != nil {
			return s, err
		}
	}
	s.all = make([]*registry, len(c.Servers))
	for i, server := range c.Servers {
		g := &registry{Origin: server.Origin, record: sandbox.record, all: s.all, certificate: own}
		g.dialer = newDialer(rules, server.Host)
		g.transport = u.transport(g.dialer, roots)
		for _, login := range server.Logins {
			if scope, ok := newScope(login); ok {
				g.scopes = append(g.scopes, scope)
			}
		}
		if g.credentials, err = newForwarders(server.Credentials, u, roots, sandbox.record); err != nil {
			return s, err
		}
		s.all[i] = g
	}
	for _, g := range s.all {
		l, err := sandbox.listen(g.Address(), registriesRule)
		if err != nil {
			return s, err
		}
		var sorted net.Listener = l
		if g.TLS {
			sorted = newSorter(l, g)
		}
		go func() { failed <- g.serve(sorted) }()
		s.ports = append(s.ports, l.port())
	}
	return s, nil
}

// inTunnels returns a copy of g that serves its tunnels. The kernel has judged only the name for which one was opened,
// so the copy knows no other registry.
func (g *registry) inTunnels(failed chan<- error) *registry {
	only := *g
	only.all, only.tunnels = []*registry{&only}, make(handover)
	go func() { failed <- only.serve(only.tunnels) }()
	return &only
}

func (c Registries) secureHosts() (hosts []string) {
	for _, s := range c.Servers {
		if s.TLS {
			hosts = append(hosts, s.Host)
		}
	}
	return hosts
}

func (g *registry) serve(l net.Listener) error {
	server := newServer(g)
	if !g.TLS {
		return server.Serve(l)
	}
	server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{g.certificate}, MinVersion: tls.VersionTLS12}
	return server.ServeTLS(l, "", "")
}

// named returns the registry that has a host's name and g's port, or nil.
func (g *registry) named(host string) *registry {
	wanted := policy.Origin{Host: strings.ToLower(strings.TrimSuffix(host, ".")), Port: g.Port, TLS: g.TLS}
	if i := slices.IndexFunc(g.all, func(other *registry) bool { return other.Origin == wanted }); i >= 0 {
		return g.all[i]
	}
	return nil
}

func (g *registry) url(escapedPath, query string) *url.URL {
	return urlAt(g.Origin, escapedPath, query)
}

func urlAt(o policy.Origin, escapedPath, query string) *url.URL {
	u := &url.URL{Scheme: "http", Host: strings.TrimSuffix(o.Address(), ":80"), RawPath: escapedPath, RawQuery: query}
	if o.TLS {
		u.Scheme, u.Host = "https", strings.TrimSuffix(o.Address(), ":443")
	}
	u.Path, _ = url.PathUnescape(escapedPath) // it has been parsed
	return u
}

// ServeHTTP adds the token to what fetches from a registry, and puts a credential in its placeholder's place. The rest
// goes on as the sandbox could have sent it itself.
func (g *registry) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	to := g.named((&url.URL{Host: r.Host}).Hostname())
	var way route
	if to == nil {
		to = g
	} else if i := slices.IndexFunc(to.credentials, func(f *forwarder) bool { return f.isMeant(r) }); i >= 0 {
		to.credentials[i].ServeHTTP(w, r)
		return
	} else if !hasOwnLogin(r) {
		way = to.routeOf(r)
	}
	x := exchange{w: w, r: r, record: g.record}
	x.facts = requestFacts(r.Method, r.URL, to.Address(), registriesRule, policy.RoleGuard)
	switch unfit := unfitRequest(r); {
	case isWebSocket(r):
		to.pass(&x, audit.Info, beyondLogin)
	case unfit != "":
		x.stop(http.StatusForbidden, audit.Deny, unfit)
	case !way.inRegistry:
		to.pass(&x, audit.Info, beyondLogin)
	case way.lent != nil:
		to.fetch(&x, way.lent, way.cleaned)
	case r.Header.Get("Authorization") != "": // the tool believes that it has the token
		x.stop(http.StatusForbidden, audit.Deny, onlyFetches)
	default:
		to.pass(&x, audit.Deny, onlyFetches)
	}
}

func (g *registry) fetch(x *exchange, within *scope, cleaned string) {
	target := g.url(cleaned, x.r.URL.RawQuery)
	x.hide, x.facts = within.mask(), g.use(within, x.r.Method, target)
	// A session would be as good as the token, and for more than fetching.
	x.answered = func(answer *http.Response) { answer.Header.Del("Set-Cookie") }
	x.send(g.transport, func(out *http.Request) {
		out.URL, out.Host = target, ""
		out.Header.Del("Authorization")
		setCredential(out, within.Header, within.Value)
		// pip asks so, since some servers call an archive's own gzip an encoding, which must then not be undone.
		if x.r.Header.Get("Accept-Encoding") == "identity" {
			out.Header.Set("Accept-Encoding", "identity")
		}
	})
}

// use records that a token is about to be sent.
func (g *registry) use(s *scope, method string, target *url.URL) audit.Facts {
	facts := requestFacts(method, target, g.Address(), s.rule, policy.RoleGuard)
	g.record(facts)
	return facts
}

// pass sends a request on without a token. If the server then asks for one, it records why there was none.
func (g *registry) pass(x *exchange, verdict audit.Verdict, why string) {
	x.answered = func(answer *http.Response) {
		if answer.StatusCode == http.StatusUnauthorized && !hasOwnLogin(x.r) && len(g.scopes) > 0 {
			x.note(verdict, why)
		}
	}
	x.send(g.transport, func(out *http.Request) {
		out.URL, out.Host = g.url(x.r.URL.EscapedPath(), x.r.URL.RawQuery), x.r.Host
		if !hasOwnLogin(x.r) {
			out.Header.Del("Authorization")
		}
	})
}
