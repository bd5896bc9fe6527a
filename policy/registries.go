package policy

import (
	"cmp"
	"net"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
)

var usualPorts = map[string]string{"http": "80", "https": "443"}

// Origin is the server of a package registry.
type Origin struct {
	// Host is an ASCII name or an address.
	Host string `json:"host"`
	Port uint16 `json:"port"`
	TLS  bool   `json:"tls,omitempty"`
}

// OriginOf returns the origin of a URL, if that is one for HTTP at a single host.
func OriginOf(u *url.URL) (Origin, bool) {
	usualPort, isHTTP := usualPorts[u.Scheme]
	h, err := parseHost(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), usualPort)))
	if !isHTTP || err != nil {
		return Origin{}, false
	}
	addr, port, single := h.single()
	return Origin{Host: cmp.Or(h.name, addr.String()), Port: port.Low, TLS: u.Scheme == "https"}, single
}

// ParseOrigin is [OriginOf] for a URL as it is written.
func ParseOrigin(address string) (Origin, bool) {
	u, err := url.Parse(address)
	if err != nil {
		return Origin{}, false
	}
	return OriginOf(u)
}

// Address returns the host with its port.
func (o Origin) Address() string { return net.JoinHostPort(o.Host, strconv.Itoa(int(o.Port))) }

// URL returns that of the origin.
func (o Origin) URL() string {
	if o.TLS {
		return "https://" + o.Address()
	}
	return "http://" + o.Address()
}

// Reaches reports whether a rule allows an origin. That the sandbox is only audited is not enough.
func (p *Policy) Reaches(o Origin) bool {
	d, err := p.Target(o.Address())
	return err == nil && d.Allowed && !d.Waived
}

// NetworkRules returns the rules by which the proxy connects in the sandbox's place.
func (r *Rules) NetworkRules() *Rules {
	rules := r.filter(func(rule Rule) bool { return rule.Kind.section() == networkSection }).entries()
	rules.Private = r.Private
	return rules
}

// AllowsHosts reports whether any rule allows a host. It follows [Spec.ReadFiles].
func (r *Spec) AllowsHosts() bool { return r.parsed.has(NetworkAllow) || len(r.AllowHost) > 0 }

// Lender judges whether a sandbox may use a login that is in the user's settings.
type Lender struct {
	// whole is the policy, and written only the restrictions that a person wrote.
	whole, written *Policy
}

// Lender returns the one for bound rules. It judges as if they were enforced.
func (r *Rules) Lender() (l Lender, err error) {
	enforced := *r
	enforced.AuditOnly = false
	if l.whole, err = Compile(&enforced); err != nil {
		return l, err
	}
	list := r.where(func(rule Rule) bool {
		return !r.Sources[rule.Source].Builtin && (rule.Kind == FilesDeny || rule.Kind == FilesExcept)
	}).List
	everything := Rule{Kind: FilesRead, Pattern: "/", Source: len(r.Sources) - 1}
	l.written, err = Compile(&Rules{Sources: r.Sources, List: append(list, everything)})
	return l, err
}

// Lends reports whether the sandbox is shown the file that names a registry, if a file does, and nobody has denied it
// any of the files that the login comes from.
func (l Lender) Lends(namedIn string, files []string) bool {
	denied := func(file string) bool { return !l.written.File(Read, file).Allowed }
	standsIn := func(s Snapshot) bool { return slices.Contains(s.Of, namedIn) }
	shown := namedIn == "" || l.whole.File(Read, namedIn).Allowed || slices.ContainsFunc(l.whole.Snapshots, standsIn)
	return shown && !slices.ContainsFunc(files, denied)
}

// Changeable returns one of the files that the sandbox could change for those that start later, if there is one.
func (l Lender) Changeable(files []string) string {
	for _, file := range files {
		if l.whole.File(Write, file).Allowed && !l.whole.Covered(file) {
			return file
		}
	}
	return ""
}

// TrustVariables returns those by which tools take a file of certificates in place of their own. Some versions of yarn
// stop at a variable that they do not know, so its own is set only for a user who has that setting.
func TrustVariables(yarn bool) []string {
	names := slices.DeleteFunc(slices.Clone(caVariables), func(name string) bool { return name == "SSL_CERT_DIR" })
	if yarn {
		names = append(names, "YARN_HTTPS_CA_FILE_PATH")
	}
	return names
}

// NamedCertificates returns the files and folders of certificates that an environment names.
func NamedCertificates(env map[string]string) (files []string) {
	for _, name := range caVariables {
		files = append(files, strings.Split(env[name], ":")...)
	}
	return slices.DeleteFunc(files, func(file string) bool { return !path.IsAbs(file) })
}

// UpstreamRules returns the rules by which the proxy may reach the caller's own: those, less what any rule denies.
func (r *Rules) UpstreamRules(addresses []string) *Rules {
	allowed := &Rules{Sources: []Source{{Name: guardProfile, Builtin: true}}}
	for _, address := range addresses {
		allowed.List = append(allowed.List, Rule{Kind: NetworkAllow, Pattern: address, Name: "network[proxy]"})
	}
	denials := r.filter(func(rule Rule) bool { return rule.Kind == NetworkDeny && !r.fixed(rule) }).entries()
	return r.FixedNetwork().with(denials).with(allowed)
}
