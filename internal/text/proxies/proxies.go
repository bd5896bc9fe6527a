// Package proxies finds the proxies that an environment names, through which a company leads all that leaves it.
package proxies

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strings"
)

// Variables are those that name a proxy.
var Variables = []string{
	"http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY",
	"npm_config_proxy", "npm_config_https_proxy",
}

var usualPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// Set is the proxies of one environment. Its URLs may hold passwords.
type Set struct {
	// Plain is for HTTP, and Secure for all else. Either may be empty.
	Plain  string `json:"plain,omitempty"`
	Secure string `json:"secure,omitempty"`
	// Except lists the hosts that are reached without them, as no_proxy does.
	Except string `json:"except,omitempty"`
	// Variables are those that named them.
	Variables []string `json:"variables,omitempty"`
}

// Find also returns the variables whose values it cannot use.
func Find(getenv func(string) string) (s Set, unfit []string) {
	found := map[string]string{}
	for _, name := range Variables {
		value := strings.TrimSpace(getenv(name))
		if u, ok := Parse(value); ok {
			found[name] = u.String()
			s.Variables = append(s.Variables, name)
		} else if value != "" {
			unfit = append(unfit, name)
		}
	}
	if len(found) == 0 {
		return Set{}, unfit
	}
	all := cmp.Or(found["all_proxy"], found["ALL_PROXY"])
	s.Plain = cmp.Or(found["http_proxy"], found["HTTP_PROXY"], all, found["npm_config_proxy"])
	s.Secure = cmp.Or(found["https_proxy"], found["HTTPS_PROXY"], all, found["npm_config_https_proxy"])
	lower, upper := getenv("no_proxy"), getenv("NO_PROXY")
	s.Except = cmp.Or(lower, upper)
	return s, unfit
}

// Parse reads a proxy's URL, whose scheme may be left out. The result has a port.
func Parse(value string) (_ *url.URL, ok bool) {
	if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	u, err := url.Parse(value)
	// A password with a bare /, ? or # ends the host early, and its first part would pass for one.
	if err != nil || usualPorts[u.Scheme] == "" || u.Hostname() == "" ||
		strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, false
	}
	host := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), usualPorts[u.Scheme]))
	return &url.URL{Scheme: u.Scheme, User: u.User, Host: host}, true
}

// URLs returns those of the set that parse.
func (s Set) URLs() (list []*url.URL) {
	for _, value := range slices.Compact([]string{s.Plain, s.Secure}) {
		if u, ok := Parse(value); ok {
			list = append(list, u)
		}
	}
	return list
}

// HasTLS reports whether one of them is itself reached over TLS.
func (s Set) HasTLS() bool {
	return slices.ContainsFunc(s.URLs(), func(u *url.URL) bool { return u.Scheme == "https" })
}

// HasPassword reports whether one of them has a login.
func (s Set) HasPassword() bool {
	return slices.ContainsFunc(s.URLs(), func(u *url.URL) bool { return u.User != nil })
}
