package importer

import (
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

func (c *converter) network(o *object) {
	for _, domain := range o.list("allowedDomains") {
		c.allowDomain(item(o, "allowedDomains", domain), domain)
	}
	reasons := take[map[string]string](o, "deniedDomainReasons", "an object of strings")
	denied := o.list("deniedDomains")
	for _, domain := range denied {
		c.denyDomain(item(o, "deniedDomains", domain), domain, strings.ReplaceAll(reasons[domain], "\x00", ""))
	}
	for _, domain := range slices.Sorted(maps.Keys(reasons)) {
		if !slices.Contains(denied, domain) {
			c.remark(dropped, item(o, "deniedDomainReasons", domain), "deniedDomains has no such entry")
		}
	}
	for _, socket := range o.list("allowUnixSockets") {
		what := item(o, "allowUnixSockets", socket)
		c.offer(what, policy.SocketsAllow, glob.Escape(socket), "on Linux this entry has had no effect")
	}
}

func (c *converter) denyDomain(what, domain, reason string) {
	patterns := []string{domain}
	// There a lone * is every host. In a policy it is every name, and no address.
	if port, ok := strings.CutPrefix(domain, "*"); ok && (port == "" || port[0] == ':') {
		patterns = append(patterns, "0.0.0.0/0"+port, "[::/0]"+port)
	}
	for _, pattern := range patterns {
		c.addEntry(what, policy.NetworkDeny, compose.Entry{Pattern: pattern, Reason: reason})
	}
}

func (c *converter) allowDomain(what, domain string) {
	if compose.Check(policy.NetworkAllow, domain) != nil {
		c.remark(dropped, what, "it is not a host name, with or without a port")
		return
	}
	pattern, comment := domain, ""
	host, port, err := net.SplitHostPort(domain)
	if err != nil {
		host = domain
		if strings.Contains(host, ":") && !strings.ContainsAny(host, "[/") {
			host = "[" + host + "]"
		}
		pattern = host + ":*"
		comment = "Without a port these meant every port. Take off :* to allow only 80 and 443."
	}
	rest, wild := strings.CutPrefix(host, "*")
	wholeTopLevel := wild && strings.Count(strings.TrimSuffix(rest, "."), ".") < 2
	if wholeTopLevel || strings.Contains(domain, "/") || strings.Trim(port, "0123456789") != "" {
		c.offer(what, policy.NetworkAllow, domain, "the settings do not accept so wide a form")
		return
	}
	c.add(what, policy.NetworkAllow, pattern, comment)
}
