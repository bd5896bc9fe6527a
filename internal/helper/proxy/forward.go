package proxy

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// forwarder serves one credential.
type forwarder struct {
	source
	role      policy.Role // of the file or profile that names the credential
	transport *http.Transport
	record    func(audit.Facts)
}

// newForwarders fetches the values of all routes at once.
func newForwarders(routes []Route, u upstream, roots *x509.CertPool, record func(audit.Facts)) ([]*forwarder, error) {
	forwarders, mistakes := make([]*forwarder, len(routes)), make([]error, len(routes))
	var fetching sync.WaitGroup
	for i, route := range routes {
		fetching.Go(func() { forwarders[i], mistakes[i] = newForwarder(route, u, roots, record) })
	}
	fetching.Wait()
	return forwarders, cmp.Or(mistakes...)
}

func newForwarder(route Route, u upstream, roots *x509.CertPool, record func(audit.Facts)) (*forwarder, error) {
	rules, err := policy.Compile(route.Rules)
	if err != nil {
		return nil, err
	}
	d, err := rules.Target(route.Address())
	if err != nil {
		return nil, err
	}
	if !d.Allowed {
		return nil, route.Errorf("%s refuses %s; only the administrator can change that", d.Rule.Name, route.Address())
	}
	f := &forwarder{
		source:    source{Credential: route.Credential, value: route.Value},
		role:      d.Rule.Role,
		record:    record,
		transport: u.transport(newDialer(rules, route.Host), roots),
	}
	if _, err := f.get(); err != nil {
		return nil, route.Errorf("%v", err)
	}
	return f, nil
}

// ServeHTTP takes from a request its method, path, query, headers and body, and never where it goes.
func (f *forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	target, refusal := f.judge(r)
	var value string
	var missing error
	if refusal == "" {
		value, missing = f.get()
	}
	x := exchange{w: w, r: r, hide: mask{value}, record: f.record}
	x.facts = requestFacts(r.Method, target, f.Address(), f.Name(), f.role)
	if refusal != "" {
		x.stop(http.StatusForbidden, audit.Deny, refusal)
		return
	}
	if missing != nil {
		x.stop(http.StatusBadGateway, audit.Info,
			fmt.Sprintf("The credential %s could not be renewed: %v.", f.Env, missing))
		return
	}
	// The event comes first, since the sandbox may end before the answer does.
	f.record(x.facts)
	x.send(f.transport, func(out *http.Request) {
		out.URL, out.Host = target, ""
		setCredential(out, f.Header, strings.Replace(f.Template, "{}", value, 1))
		if f.takesWebSocket(r) {
			out.Header.Set("Connection", "Upgrade")
			out.Header.Set("Upgrade", "websocket")
		}
	})
}

// isMeant reports whether a request for the host asks for this credential, by its placeholder. Any other may have a
// sign-in of its own, which is left alone.
func (f *forwarder) isMeant(r *http.Request) bool {
	return strings.HasSuffix(r.Header.Get(f.Header), f.Placeholder()) ||
		r.Header.Get(f.Header) == strings.Replace(f.Template, "{}", f.Placeholder(), 1)
}

// takesWebSocket reports whether a request may become one. What follows cannot be judged, so nothing must need that.
func (f *forwarder) takesWebSocket(r *http.Request) bool {
	return f.InPlace() && f.Methods == nil && f.Paths == nil && isWebSocket(r)
}

// judge returns where a request goes, and why it may not.
func (f *forwarder) judge(r *http.Request) (target *url.URL, refusal string) {
	target = urlAt(f.Origin(), r.URL.EscapedPath(), r.URL.RawQuery)
	switch unfit := unfitRequest(r); {
	case unfit != "" && !f.takesWebSocket(r):
		return target, unfit
	case f.Methods != nil && !slices.Contains(f.Methods, r.Method):
		return target, fmt.Sprintf("The credential %s may only be used with %s.", f.Env, strings.Join(f.Methods, ", "))
	case f.Paths == nil:
		return target, ""
	}
	cleaned, covered := matchPath(target.EscapedPath(), f.Paths)
	if !covered {
		paths := text.Clip(strings.Join(f.Paths, ", "), maxLoggedPath)
		return target, fmt.Sprintf("The credential %s may only be used with plain paths under %s.", f.Env, paths)
	}
	target.RawPath = cleaned
	target.Path, _ = url.PathUnescape(cleaned) // each of its parts was decoded before
	return target, ""
}
