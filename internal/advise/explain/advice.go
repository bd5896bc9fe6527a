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
	"github.com/agentd/agentd/policy"
)

// Site is what advice depends on besides the denials.
type Site struct {
	Home, Workspace string
	// Fixed returns the rules that nothing lifts, or nil if they are unknown. An event names one rule,
	// and one of these may refuse the same thing.
	Fixed func() *policy.Policy
	// IsFolder is set if the sandbox runs, and folders can be granted to it.
	IsFolder func(path string) bool
	// Ended says that no request can be approved any more.
	Ended bool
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
	lists []policy.Kind
	entry string
	// flag, if set, does the same when given the entry.
	flag string
	// remove says that the rule has to go.
	remove bool
	// withheld is why there is none.
	withheld string
}

// add returns the remedy of one more entry in each of the lists.
func add(entry string, lists ...policy.Kind) remedy { return remedy{lists: lists, entry: entry} }

func (s Site) advise(c denialKey, t target) remedy {
	switch {
	case c.list == policy.NetworkAsk && s.Ended && c.role != policy.RoleBaseline:
		return adviseHost(c, t)
	case c.list == policy.FilesAsk, c.list == policy.NetworkAsk, c.list == policy.CommandsAsk:
		return remedy{withheld: byRequest}
	case c.nested:
		return remedy{withheld: turnOff}
	case c.role == policy.RoleBaseline:
		return remedy{withheld: byBaseline}
	case c.list == policy.GitAllow && slices.Contains(policy.GitUses, c.op):
		return remedy{lists: []policy.Kind{c.list}, entry: c.op, flag: "--allow-git"}
	case c.op == audit.OpRequest:
		return remedy{withheld: byProxy}
	case c.cause == policy.CauseLatePath, c.cause == policy.CauseOthersTerminal: // its reason has the remedy
		return remedy{}
	case c.role == policy.RoleGuard:
		return remedy{withheld: byGuard}
	}
	switch s.fixedRole(c, t) {
	case policy.RoleBaseline:
		return remedy{withheld: byBaseline}
	case policy.RoleGuard:
		return remedy{withheld: byGuard}
	}
	switch c.kind {
	case audit.File, audit.Exec:
		return s.adviseFile(c, t.name)
	case audit.Socket:
		return adviseSocket(c, t.name)
	case audit.Net, audit.DNS:
		return adviseHost(c, t)
	case audit.Syscall:
		return adviseSyscall(c, t.name)
	}
	return remedy{}
}

func adviseSyscall(c denialKey, name string) remedy {
	switch {
	case c.role != policy.RoleProfile:
		return remedy{remove: true}
	case name == "clone": // a profile refuses it only for new namespaces, by its rule for unshare
		name = "unshare"
	}
	return add(name, policy.SyscallsAllow)
}

// fixedRole returns the role of a rule that nothing lifts, if one refuses the target too.
func (s Site) fixedRole(c denialKey, t target) policy.Role {
	if c.role == "" || s.Fixed() == nil { // had any rule refused it, the event would name one
		return ""
	}
	p := s.Fixed()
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
		return ""
	}
	return d.Rule.Role
}

// guardsBeneath are the causes that refuse a path for the sake of a name further down, or of a rule itself.
var guardsBeneath = []policy.Cause{
	policy.CauseRedirectsPath, policy.CauseRedirectsRule, policy.CauseLeadsToPath,
	policy.CauseCarriesPath, policy.CausePlantsPath,
}

// aboutCredentials also counts whatever a built-in profile hides.
func (c denialKey) aboutCredentials(name string) bool {
	return sensitive.SuspectFile(name) || c.cause == policy.CauseNotPublic ||
		c.role == policy.RoleProfile && c.list == policy.FilesDeny
}

func (s Site) adviseFile(c denialKey, name string) remedy {
	entry, ok := pathEntry(name)
	allowance, flag := policy.FilesWrite, "--allow-write"
	if c.op == string(policy.Read) || c.op == string(policy.Exec) {
		allowance, flag = policy.FilesRead, "--allow-read"
	}
	switch {
	case c.list == policy.CommandsDeny:
		return remedy{remove: true}
	case c.aboutCredentials(name):
		return remedy{withheld: credentials}
	case !ok:
		return remedy{withheld: unspellable}
	case slices.Contains(guardsBeneath, c.cause):
		return remedy{withheld: anchored}
	case s.wide(name):
		return remedy{withheld: tooWide}
	}
	switch c.list {
	case policy.CommandsAllow:
		return add(entry, c.list)
	case policy.FilesRead, policy.FilesWrite, policy.FilesOlder:
		if entry != name { // a flag's value is a pattern or not, depending on whether the file exists
			flag = ""
		}
		return remedy{lists: []policy.Kind{allowance}, entry: entry, flag: flag}
	case policy.FilesDeny, policy.FilesProtect, policy.FilesNoDelete: // an exception allows nothing by itself
		return add(entry, policy.FilesExcept, allowance)
	}
	return remedy{}
}

var wideFolders = strings.Fields("/ /home /root /etc /usr /var /var/lib /run /dev /mnt /media")

// wide reports whether a folder holds the things of many programs.
func (s Site) wide(name string) bool {
	inHome := glob.Within(s.Home+"/.local/share", name) || name == s.Home+"/.config" || name == s.Home+"/.cache"
	return name != s.Workspace && glob.Within(s.Workspace, name) || s.Home != "" && inHome ||
		path.Dir(name) == "/home" || slices.Contains(wideFolders, name)
}

func adviseSocket(c denialKey, name string) remedy {
	entry, ok := pathEntry(name)
	if abstract, is := strings.CutPrefix(name, "@"); is {
		entry = "@" + glob.Escape(abstract)
		ok = exact(name) && strings.TrimSpace(name) == name && abstract != ""
	}
	switch {
	case sensitive.ContainerSocket(name):
		return remedy{withheld: "No change is suggested. " + sensitive.Socket(name)}
	case sensitive.Socket(name) != "":
		return remedy{withheld: escapes}
	case c.aboutCredentials(name):
		return remedy{withheld: credentials}
	case !sensitive.DataSocket(name):
		return remedy{withheld: mayEscape}
	case !ok:
		return remedy{withheld: unspellable}
	case c.list == policy.FilesDeny:
		return add(entry, policy.FilesExcept, policy.SocketsAllow)
	}
	return remedy{lists: []policy.Kind{policy.SocketsAllow}, entry: entry, remove: c.list == policy.SocketsDeny}
}

func hostEntry(c denialKey, hostAndPort string) string {
	if c.op == audit.OpSend {
		return "udp://" + hostAndPort
	}
	return hostAndPort
}

func adviseHost(c denialKey, t target) remedy {
	if c.list == policy.NetworkListen {
		return add(t.name, c.list)
	}
	host, port := t.name, ""
	if c.kind == audit.Net {
		host, port, _ = net.SplitHostPort(t.name) // without a host, it is unspellable
	}
	addr, _ := netip.ParseAddr(host) // a name gives no address
	switch {
	case isLinkLocal(addr), isLinkLocal(t.address), c.cause == policy.CauseAddressOnly,
		host == "metadata.google.internal":
		return remedy{withheld: linkLocal}
	case !addr.IsValid() && !isHostName(host), addr.IsValid() && (port == "" || addr.Zone() != ""), port == "0":
		return remedy{withheld: unspellable}
	case c.cause == policy.CauseNotLookedUp && t.address.IsValid(): // the name is allowed already
		host = t.address.String()
	}
	if port != "" {
		host = hostEntry(c, net.JoinHostPort(host, port))
	}
	r := add(host, policy.NetworkAllow)
	r.flag, r.remove = "--allow-host", c.list == policy.NetworkDeny
	return r
}

func isLinkLocal(addr netip.Addr) bool { return addr.IsValid() && addrclass.Of(addr) == addrclass.Link }
