package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

// Ports is a range of TCP or UDP ports.
type Ports struct {
	UDP  bool   `json:"udp,omitempty"`
	Low  uint16 `json:"low"`
	High uint16 `json:"high"`
}

// Entry spells the entry of network.allow for a host on these ports.
func (r Ports) Entry(name string) string {
	entry := name + ":" + Ports{Low: r.Low, High: r.High}.String()
	if r.UDP {
		return "udp://" + entry
	}
	return entry
}

func (r Ports) has(udp bool, port uint16) bool {
	return r.UDP == udp && r.Low <= port && port <= r.High
}

// String spells the range as 443, 8000-8099 or *, with /udp after it if that is meant.
func (r Ports) String() string {
	text := strconv.Itoa(int(max(r.Low, 1)))
	if r.Low == 0 && r.High == 65535 {
		text = "*"
	} else if r.High > r.Low {
		text += "-" + strconv.Itoa(int(r.High))
	}
	if r.UDP {
		return text + "/udp"
	}
	return text
}

var (
	webPorts = []Ports{{false, 80, 80}, {false, 443, 443}}
	allPorts = []Ports{{false, 0, 65535}, {true, 0, 65535}}
	// loopback is what the name localhost stands for.
	loopback = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32"), netip.MustParsePrefix("::1/128")}
)

// hostRule is a parsed entry of network.allow or network.deny.
type hostRule struct {
	name     string // lower-case ASCII without a final dot; empty for an address or for "*"
	wildcard bool
	prefixes []netip.Prefix
	ports    []Ports // nil if the entry gives none
}

func parseHost(entry string) (hostRule, error) {
	var h hostRule
	rest, udp := strings.CutPrefix(strings.ToLower(entry), "udp://")
	if !udp {
		rest = strings.TrimPrefix(rest, "tcp://")
	}
	if scheme, after, ok := strings.Cut(rest, "://"); ok {
		host, _, _ := strings.Cut(after, "/")
		return h, fmt.Errorf("%q is a URL, and a rule names only a host and port; "+
			"leave out %s:// and any path, as in %q", entry, scheme, host)
	}
	host, port, hasPort := splitPort(strings.TrimSuffix(rest, "/"))
	if hasPort {
		ports, err := parsePorts(port)
		if err != nil {
			return h, fmt.Errorf("%q: %w", entry, err)
		}
		ports.UDP = udp
		h.ports = []Ports{ports}
	} else if udp {
		return h, fmt.Errorf("%q needs a port, as in udp://%s:443 or udp://%[2]s:*", entry, host)
	}
	if prefix, ok, err := parsePrefix(host); ok {
		h.prefixes = []netip.Prefix{prefix}
		return h, err
	}
	if host == "*" {
		h.wildcard = true
		return h, nil
	}
	host, h.wildcard = strings.CutPrefix(host, "*.")
	var err error
	if h.name, err = asciiName(host); err != nil {
		return h, fmt.Errorf("%q: %w", entry, err)
	}
	if h.name == "localhost" && !h.wildcard {
		h.prefixes = loopback
	}
	return h, nil
}

// parseReachable is parseHost, but refuses an entry whose only port is that of DNS: nothing is ever sent there.
func parseReachable(entry string) (hostRule, error) {
	const dns = 53
	h, err := parseHost(entry)
	if err == nil && len(h.ports) == 1 && h.ports[0].Low == dns && h.ports[0].High == dns {
		err = fmt.Errorf("%q cannot be reached, since all that is sent to port 53 goes to agentd's resolver; "+
			"allow the names to be looked up instead", entry)
	}
	return h, err
}

// single returns the entry's address, if it has one, and its port, which is 443 unless it gives one. ok is false if
// the entry covers several hosts or ports.
func (h hostRule) single() (addr netip.Addr, port Ports, ok bool) {
	port = append(h.ports, Ports{Low: 443, High: 443})[0]
	ok = !h.wildcard && port.Low == port.High
	if len(h.prefixes) > 0 {
		return h.prefixes[0].Addr(), port, ok && h.prefixes[0].IsSingleIP()
	}
	return addr, port, ok
}

// splitPort splits at the last colon, unless that belongs to an IPv6 address without brackets.
func splitPort(s string) (host, port string, ok bool) {
	i := strings.LastIndexByte(s, ':')
	if i >= 0 && (!strings.Contains(s[:i], ":") || strings.ContainsAny(s[:i], "]/")) {
		s, port = s[:i], s[i+1:]
		ok = true
	}
	if strings.HasPrefix(s, "[") && strings.Contains(s, ":") {
		s = strings.Replace(s[1:], "]", "", 1)
	}
	return s, port, ok
}

func parsePorts(s string) (Ports, error) {
	if s == "*" {
		return Ports{High: 65535}, nil
	}
	first, last, isRange := strings.Cut(s, "-")
	if !isRange {
		last = first
	}
	low, err1 := strconv.ParseUint(first, 10, 16)
	high, err2 := strconv.ParseUint(last, 10, 16)
	if err1 != nil || err2 != nil || low == 0 || low > high {
		return Ports{}, fmt.Errorf("%q is not a port from 1 to 65535, a range LOW-HIGH or *", s)
	}
	return Ports{Low: uint16(low), High: uint16(high)}, nil
}

// parsePrefix reads an address or a range; ok says whether s was meant as one.
func parsePrefix(s string) (p netip.Prefix, ok bool, err error) {
	address, _, isRange := strings.Cut(s, "/")
	if !strings.Contains(address, ":") && strings.Trim(address, "0123456789.") != "" || address == "" {
		return p, false, nil
	}
	if a, err := netip.ParseAddr(address); err == nil && !isRange && a.Zone() == "" {
		p = netip.PrefixFrom(a, a.BitLen())
	} else if p, err = netip.ParsePrefix(s); err != nil {
		return p, true, fmt.Errorf("%q is not an address or a range, such as 10.1.2.3, 10.20.0.0/16 or [fd00::1]", s)
	}
	if p != p.Masked() {
		return p, true, fmt.Errorf("%q has bits set past its length; "+
			"write %s for the range or %s for the one address", s, p.Masked(), p.Addr())
	}
	if p.Addr().Is4In6() {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
	}
	return p, true, nil
}

// hostProfile is idna.Lookup, but lets underscores and any hyphens through, as real names have them.
var hostProfile = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.BidiRule())

func asciiName(name string) (string, error) {
	switch {
	case strings.Contains(name, "*"):
		return "", errors.New(`* can only be the whole first label, as in "*.example.com"`)
	case strings.HasPrefix(name, "."):
		return "", fmt.Errorf("a name cannot start with a dot; write %q for its subdomains", "*"+name)
	case strings.Contains(name, "/"):
		return "", errors.New("a rule names a host and cannot see paths; leave out the / and what follows")
	}
	ascii, err := hostProfile.ToASCII(name)
	ascii = strings.TrimSuffix(ascii, ".")
	if err != nil || !ValidHostName(ascii) {
		return "", errors.New("not a host name; use letters, digits and hyphens, with dots between labels")
	}
	return ascii, nil
}

// ValidHostName reports whether name has the form of a host's, in lower-case ASCII and without a final dot.
func ValidHostName(name string) bool {
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > 63 || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	return len(name) <= 253
}

// localPeers is what localhost means in network.listen: any loopback address may be the source.
var localPeers = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}

func parseListen(entry string) ([]netip.Prefix, error) {
	switch strings.ToLower(entry) {
	case "localhost":
		return localPeers, nil
	case "*":
		return []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}, nil
	}
	host, _, hasPort := splitPort(entry)
	if p, ok, err := parsePrefix(host); ok && !hasPort {
		return []netip.Prefix{p}, err
	}
	return nil, fmt.Errorf(`%q is not localhost, an address, a range or "*"; `+
		`the list says who may connect, and takes no port`, entry)
}

// Destination is what an entry of network.allow names.
type Destination struct {
	// Name is empty for an address or a range. For a wildcard it is what follows "*.".
	Name     string
	Wildcard bool
	Ports    []Ports
}

// ParseDestination reads an entry of network.allow.
func ParseDestination(entry string) (Destination, error) {
	h, err := parseHost(entry)
	d := Destination{Name: h.name, Wildcard: h.wildcard, Ports: h.ports}
	if d.Ports == nil {
		d.Ports = webPorts
	}
	if h.prefixes != nil { // localhost is never looked up
		d.Name = ""
	}
	return d, err
}
