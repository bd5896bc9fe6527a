package proxy

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// forwarder serves one credential.
type forwarder struct {
	source
	authority string      // the Host header
	role      policy.Role // of the file or profile that names the credential
	transport *http.Transport
	record    func(audit.Facts)
}

func newForwarder(route Route, roots *x509.CertPool, record func(audit.Facts)) (*forwarder, error) {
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
		authority: strings.TrimSuffix(route.Address(), ":443"),
		role:      d.Rule.Role,
		record:    record,
		transport: newTransport(newDialer(rules, route.Host), roots),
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
	})
}

// judge returns where a request goes, and why it may not.
func (f *forwarder) judge(r *http.Request) (target *url.URL, refusal string) {
	target = &url.URL{Scheme: "https", Host: f.authority, RawQuery: r.URL.RawQuery}
	target.Path, target.RawPath = r.URL.Path, r.URL.RawPath
	switch unfit := unfitRequest(r); {
	case unfit != "":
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
