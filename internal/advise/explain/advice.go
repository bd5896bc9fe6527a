package explain

import (
	"net"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/advise/sensitive"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/match/addrclass"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text/wording"
	"github.com/agentd/agentd/policy"
)

// Site is what advice depends on besides the denials.
type Site struct {
	Home, Workspace string
	// Fixed returns the rules that nothing lifts, or nil if they are unknown. An event names one rule,
	// and one of these may refuse the same thing.
	Fixed func() *policy.Policy
}

// Why no change is suggested.
const (
	byBaseline  = "The administrator's baseline refuses this, and no flag or policy lifts that."
	byGuard     = "agentd itself refuses this, and no flag or policy lifts that."
	byRequest   = "A person decides on this; if they approve, a retry works."
	byProxy     = "No change is suggested, since it would widen what a credential may do."
	credentials = "No change is suggested, since this may hold credentials."
	escapes     = "No change is suggested, since this socket gives control of things outside the sandbox."
	mayEscape   = "No change is suggested, since this socket's server is outside the sandbox and may run commands."
	linkLocal   = "No change is suggested, since such addresses are where clouds hand out credentials."
	tooWide     = "No change is suggested, since a rule for this folder would open far more than one task needs."
	anchored    = "No change is suggested, since it would lift the rule for everything beneath."
	unspellable = "No change is suggested, since no rule can name exactly this."
	turnOff     = "No change to the policy is suggested; see the note below."
)

// remedy is what would lift one denial.
type remedy struct {
	// entry is to be added to each of the lists.
	lists []string
	entry string
	// flag, if set, does the same when given the entry.
	flag string
	// remove says that the rule has to go.
	remove bool
	// withheld is why there is none.
	withheld string
}

// rule is a rule's name, taken apart. One that stands for a missing entry has only its list.
type rule struct{ source, list, entry string }

func parseRule(name string) rule {
	for i := range len(name) {
		if name[i] != ':' {
			continue
		}
		list, entry, _ := strings.Cut(name[i+1:], "[")
		if section, _, _ := strings.Cut(list, "."); name[:i] == wording.Guard || slices.Contains([]string{"files", "network", "sockets", "commands", "syscalls"}, section) {
			return rule{name[:i], list, strings.TrimSuffix(entry, "]")}
		}
	}
	return rule{list: name}
}

func (r rule) builtin() bool { return slices.Contains(policy.Profiles(), r.source) }

func (s Site) advise(c cause, t target) remedy {
	r := parseRule(c.rule)
	switch {
	case strings.HasSuffix(r.list, ".ask"):
		return remedy{withheld: byRequest}
	case c.nested:
		return remedy{withheld: turnOff}
	case r.source == wording.Baseline:
		return remedy{withheld: byBaseline}
	case c.op == audit.OpRequest:
		return remedy{withheld: byProxy}
	case r.source == wording.Guard && r.list == "landlock": // its reason has the remedy
		return remedy{}
	case r.source == wording.Guard:
		return remedy{withheld: byGuard}
	}
	if r.source != "" {
		if by := s.fixedRule(c, t); by != nil {
			return remedy{withheld: map[bool]string{true: byBaseline, false: byGuard}[parseRule(by.Name).source == wording.Baseline]}
		}
	}
	switch c.kind {
	case audit.File, audit.Exec:
		return s.adviseFile(c, r, t.name)
	case audit.Socket:
		return adviseSocket(r, t.name)
	case audit.Net, audit.DNS:
		return adviseHost(c, r, t)
	case audit.Syscall:
		if r.builtin() {
			return remedy{lists: []string{"syscalls.allow"}, entry: r.entry}
		}
		return remedy{remove: true}
	}
	return remedy{}
}

// fixedRule returns a rule that nothing lifts, if one refuses the target too.
func (s Site) fixedRule(c cause, t target) *policy.Rule {
	p := s.Fixed()
	if p == nil {
		return nil
	}
	var d policy.Decision
	switch {
	case c.kind == audit.DNS:
		d = p.Lookup(t.name)
	case c.kind == audit.Net:
		d, _ = p.Target(hostEntry(c, t.name)) // what is no host matches no rule
	case c.kind == audit.Syscall:
		d = p.Syscall(t.name)
	case c.kind == audit.Socket && strings.HasPrefix(t.name, "@"):
		d = p.AbstractSocket(t.name)
	case c.kind == audit.Socket:
		d = p.File(policy.Connect, t.name)
	case path.IsAbs(t.name):
		d = p.File(policy.Op(c.op), t.name)
	}
	if d.Rule == nil || d.Allowed || d.Unlisted() {
		return nil
	}
	return d.Rule
}

func (s Site) adviseFile(c cause, r rule, name string) remedy {
	entry, ok := pathEntry(name)
	allowance, flag := "files.write", "--allow-write"
	if c.op == string(policy.Read) || c.op == string(policy.Exec) {
		allowance, flag = "files.read", "--allow-read"
	}
	switch {
	case r.list == "commands.deny":
		return remedy{remove: true}
	case sensitive.SuspectFile(name), r.builtin() && r.list == "files.deny":
		return remedy{withheld: credentials}
	case !ok:
		return remedy{withheld: unspellable}
	case wording.Anchored(c.reason):
		return remedy{withheld: anchored}
	case s.wide(name):
		return remedy{withheld: tooWide}
	}
	switch r.list {
	case "commands.allow":
		return remedy{lists: []string{r.list}, entry: entry}
	case "files.read", "files.write":
		if entry != name { // a flag's value is a pattern or not, depending on whether the file exists
			flag = ""
		}
		return remedy{lists: []string{allowance}, entry: entry, flag: flag}
	case "files.deny", "files.protect", "files.no_delete": // an exception allows nothing by itself
		return remedy{lists: []string{"files.except", allowance}, entry: entry}
	}
	return remedy{}
}

// wide reports whether a folder holds the things of many programs.
func (s Site) wide(name string) bool {
	if name != s.Workspace && holds(name, s.Workspace) {
		return true
	}
	if s.Home != "" && (holds(name, s.Home+"/.local/share") || name == s.Home+"/.config" || name == s.Home+"/.cache") {
		return true
	}
	return path.Dir(name) == "/home" || slices.Contains([]string{"/", "/home", "/root", "/etc", "/usr", "/var", "/var/lib", "/run", "/dev", "/mnt", "/media"}, name)
}

func adviseSocket(r rule, name string) remedy {
	entry, ok := pathEntry(name)
	if abstract, is := strings.CutPrefix(name, "@"); is {
		entry, ok = "@"+glob.Escape(abstract), exact(name) && strings.TrimSpace(name) == name && abstract != ""
	}
	switch {
	case sensitive.Socket(name) != "":
		return remedy{withheld: escapes}
	case sensitive.SuspectFile(name), r.builtin() && r.list == "files.deny":
		return remedy{withheld: credentials}
	case !sensitive.DataSocket(name):
		return remedy{withheld: mayEscape}
	case !ok:
		return remedy{withheld: unspellable}
	case r.list == "files.deny":
		return remedy{lists: []string{"files.except", "sockets.allow"}, entry: entry}
	}
	return remedy{lists: []string{"sockets.allow"}, entry: entry, remove: r.list == "sockets.deny"}
}

func hostEntry(c cause, hostAndPort string) string {
	if c.op == "send" {
		return "udp://" + hostAndPort
	}
	return hostAndPort
}

func adviseHost(c cause, r rule, t target) remedy {
	if r.list == "network.listen" {
		return remedy{lists: []string{r.list}, entry: t.name}
	}
	host, port := t.name, ""
	if c.kind == audit.Net {
		host, port, _ = net.SplitHostPort(t.name) // without a host, it is unspellable
	}
	addr, notAddress := netip.ParseAddr(host)
	peer, noPeer := netip.ParseAddr(t.address)
	switch {
	case notAddress == nil && addrclass.Of(addr) == addrclass.Link, noPeer == nil && addrclass.Of(peer) == addrclass.Link, strings.Contains(c.reason, wording.OnlyByAddress),
		host == "metadata.google.internal":
		return remedy{withheld: linkLocal}
	case notAddress != nil && !isHostName(host), notAddress == nil && (port == "" || addr.Zone() != ""), port == "0":
		return remedy{withheld: unspellable}
	case strings.Contains(c.reason, wording.RecentLookup) && noPeer == nil: // the name is allowed already
		host = peer.String()
	}
	if port != "" {
		host = hostEntry(c, net.JoinHostPort(host, port))
	}
	return remedy{lists: []string{"network.allow"}, entry: host, flag: "--allow-host", remove: r.list == "network.deny"}
}
