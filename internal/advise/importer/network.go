package importer

import (
	"net"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/policy"
)

// hostRule is a host of the settings, with or without a port.
type hostRule struct{ what, domain string }

// allowDomain notes a host, which is added once all restrictions are known.
func (c *converter) allowDomain(what, domain string) {
	c.allowedHosts = append(c.allowedHosts, hostRule{what, domain})
}

func (c *converter) denyDomain(what, domain, reason string) {
	for _, pattern := range c.restrictedHosts(what, domain) {
		c.addEntry(what, policy.NetworkDeny, compose.Entry{Pattern: pattern, Reason: reason})
	}
}

// askDomain also withholds the host, since in a policy an allowance beats the question.
func (c *converter) askDomain(what, domain string) {
	for _, pattern := range c.restrictedHosts(what, domain) {
		c.add(what, policy.NetworkAsk, pattern, "")
		c.withheldHosts = append(c.withheldHosts, hostRule{what, pattern})
	}
}

// restrictedHosts returns the policy's patterns for a restricted host, which may be written as a URL.
func (c *converter) restrictedHosts(what, domain string) []string {
	domain = strings.TrimSpace(domain)
	if compose.Check(policy.NetworkDeny, domain) != nil && strings.Contains(domain, "/") {
		_, rest, isURL := strings.Cut(domain, "://")
		if isURL {
			domain = rest
		}
		domain, _, _ = strings.Cut(domain, "/")
		domain = hostOf(domain)
		c.remark(narrower, what, "a policy cannot judge a URL, so it holds for the whole host")
	}
	port, startsWild := strings.CutPrefix(domain, "*")
	switch {
	case startsWild && (port == "" || port[0] == ':'):
		// There a lone * is every host. In a policy it is every name, and no address.
		return []string{domain, "0.0.0.0/0" + port, "[::/0]" + port}
	case strings.ContainsAny(domain, "*?") && compose.Check(policy.NetworkDeny, domain) != nil:
		c.withheldHosts = append(c.withheldHosts, hostRule{what, domain})
		c.remark(dropped, what, "a policy has no such wildcard; no host that it may match is allowed, so add none")
		return nil
	}
	return []string{domain}
}

// hostOf returns an entry without its port, as names are compared.
func hostOf(entry string) string {
	if host, _, err := net.SplitHostPort(entry); err == nil && !strings.Contains(entry, "://") {
		entry = host
	}
	return strings.TrimSuffix(strings.Trim(entry, "[]"), ".")
}

func (c *converter) addHosts() {
	for _, allowed := range c.allowedHosts {
		c.addHost(allowed.what, allowed.domain)
	}
}

func (c *converter) addHost(what, domain string) {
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
	takesAnyHost := c.tool == fence || c.tool == codex
	withheld := func(r hostRule) bool { return mayOverlap(hostOf(r.domain), hostOf(domain)) }
	switch {
	case wholeTopLevel && !takesAnyHost, strings.Contains(domain, "/"), strings.Trim(port, "0123456789") != "":
		c.offer(what, policy.NetworkAllow, domain, "so wide a form is left for you to turn on")
	case slices.ContainsFunc(c.withheldHosts, withheld):
		c.offer(what, policy.NetworkAllow, pattern, "it may cover a host that the settings deny or ask about")
	default:
		c.add(what, policy.NetworkAllow, pattern, comment)
	}
}
