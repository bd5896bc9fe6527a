package convert

import (
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/draft"
	"github.com/agentd/agentd/internal/glob"
)

func (c *converter) network(o *object) {
	for _, domain := range o.list("allowedDomains") {
		c.allowDomain(item(o, "allowedDomains", domain), domain)
	}
	reasons, denied := take[map[string]string](o, "deniedDomainReasons", "an object of strings"), o.list("deniedDomains")
	for _, domain := range denied {
		c.add(item(o, "deniedDomains", domain), draft.NoHosts, draft.Entry{Pattern: domain, Reason: strings.ReplaceAll(reasons[domain], "\x00", "")})
	}
	for _, domain := range slices.Sorted(maps.Keys(reasons)) {
		if !slices.Contains(denied, domain) {
			c.remark(dropped, item(o, "deniedDomainReasons", domain), "deniedDomains has no such entry")
		}
	}
	for _, socket := range o.list("allowUnixSockets") {
		c.offer(item(o, "allowUnixSockets", socket), draft.Sockets, glob.Escape(socket), "on Linux this entry has had no effect")
	}
}

func (c *converter) allowDomain(what, domain string) {
	if draft.Check(draft.Hosts, domain) != nil {
		c.remark(dropped, what, "it is not a host name, with or without a port")
		return
	}
	e := draft.Entry{Pattern: domain}
	host, port, err := net.SplitHostPort(domain)
	if err != nil {
		if host = domain; strings.Contains(host, ":") && !strings.ContainsAny(host, "[/") {
			host = "[" + host + "]"
		}
		e = draft.Entry{Pattern: host + ":*", Comment: "Without a port these meant every port. Take off :* to allow only 80 and 443."}
	}
	rest, wild := strings.CutPrefix(host, "*")
	if wild && strings.Count(strings.TrimSuffix(rest, "."), ".") < 2 || strings.Contains(domain, "/") || strings.Trim(port, "0123456789") != "" {
		c.offer(what, draft.Hosts, domain, "the settings do not accept so wide a form")
		return
	}
	c.add(what, draft.Hosts, e)
}
