package policy

import (
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/agentd/agentd/internal/match/glob"
)

// approver is a person who can lift a restriction. Root can do whatever the owner can.
type approver uint8

const (
	nobody approver = iota
	owner
	root
)

func (k Kind) approves() bool {
	return k == FilesApproved || k == FilesApprovedDelete || k == hostApproved || k == CommandsApproved
}

// Asks reports whether rules of this kind were written to wait for a person.
func (k Kind) Asks() bool { return k == FilesAsk || k == NetworkAsk || k == CommandsAsk }

// approverOf returns who can lift a restriction, or who gave an approval.
func (p *Policy) approverOf(rule Rule) approver {
	switch fixed := p.fixed(rule); {
	case rule.Kind == FilesNoDelete && !fixed && p.grants != GrantsNone:
		return owner
	case !rule.Kind.Asks() && !rule.Kind.approves():
		return nobody
	case fixed:
		return root
	}
	return owner
}

// Ask is what a request for approval asks for. Its target is never a pattern.
type Ask struct {
	// Op is Write, Delete, Exec, Connect or Call.
	Op Op `json:"op"`
	// Target is a resolved path, a host's name, an address, or a tool with the digest of its arguments.
	Target string `json:"target"`
	// Subtree takes in all that lies beneath the path.
	Subtree bool    `json:"subtree,omitempty"`
	Ports   []Ports `json:"ports,omitempty"`
	// Root says that the rule is the baseline's, so that only root can approve.
	Root bool `json:"root,omitempty"`
}

// AskFile returns what to ask a person for, if only a missing approval refuses op on a resolved path.
func (p *Policy) AskFile(op Op, name string) (Ask, bool) {
	a := Ask{Op: op, Target: name}
	if !path.IsAbs(name) || path.Clean(name) != name || len(name) > maxPatternSize || !utf8.ValidString(name) {
		return a, false
	}
	l := p.at(name)
	if op == Exec {
		rank := rankOf(p.commands.Label(p.commands.Walk(0, l.input)))
		a.Root = rank == rankAskRoot
		return a, l.rights&mayRead != 0 && (rank == rankAsk || a.Root)
	}
	right := op.right() & mayChange
	a.Root = l.askedOfRoot&right != 0
	return a, l.asked&right != 0
}

// AskLookup is AskFile for a name that may not be resolved. The approval is for each port that waits for one.
func (p *Policy) AskLookup(name string) (Ask, bool) {
	ports, needs := p.hosts.forName(name).asked()
	return Ask{Op: Connect, Target: name, Ports: ports, Root: needs == root}, needs != nobody && isName(name)
}

// AskHost is AskFile for what [Policy.Host] judges.
func (p *Policy) AskHost(name string, addr netip.Addr, udp bool, port uint16) (Ask, bool) {
	rules := p.hosts.forName(name)
	if addr.IsValid() {
		rules = append(p.hosts.forAddr(addr), p.reaching(rules, addr)...)
	}
	ask := rules.forPort(udp, port).waitsFor()
	if ask == nil || port == 0 || !ask.byAddress && !isName(name) {
		return Ask{}, false
	}
	if ask.byAddress {
		name = addr.Unmap().WithZone("").String()
	}
	return Ask{Op: Connect, Target: name, Ports: []Ports{{udp, port, port}}, Root: ask.needs == root}, true
}

// isName reports whether a rule for s would be one for that name, and not for an address or other names.
func isName(s string) bool {
	h, err := parseHost(s)
	return err == nil && h.name == s && !h.wildcard
}

// Waits reports whether approving a would still allow something.
func (p *Policy) Waits(a Ask) bool {
	if a.Op == Call {
		return p.ToolWaits(a.Target)
	}
	if a.Op != Connect {
		current, waits := p.AskFile(a.Op, a.Target)
		return waits && current.Root == a.Root
	}
	name := a.Target
	addr, notAddress := netip.ParseAddr(name)
	if notAddress == nil {
		name = ""
	}
	return slices.ContainsFunc(a.Ports, func(ports Ports) bool {
		// A baseline's ask for an address may stand in the way of a name, which is not known here.
		if s := p.hosts.forAddr(addr).forPort(ports.UDP, ports.High); name == "" && s.askRoot != nil {
			return a.Root
		}
		current, waits := p.AskHost(name, addr, ports.UDP, ports.High)
		return waits && (a.Root || !current.Root)
	})
}

// Covers reports whether approving a would approve b too.
func (a Ask) Covers(b Ask) bool {
	covered := a.Subtree && glob.Within(b.Target, a.Target) || !b.Subtree && a.Target == b.Target
	lacks := func(want Ports) bool {
		holds := func(p Ports) bool { return p.has(want.UDP, want.Low) && want.High <= p.High }
		return !slices.ContainsFunc(a.Ports, holds)
	}
	return a.Op == b.Op && (a.Root || !b.Root) && covered && !slices.ContainsFunc(b.Ports, lacks)
}

var approvalKinds = map[Op]Kind{Write: FilesApproved, Delete: FilesApprovedDelete, Exec: CommandsApproved}

// Approve returns r with a approved, for good if until is zero. The target is taken as it is: no
// symlink is followed, and no character is special.
func (r *Rules) Approve(a Ask, id string, until time.Time) *Rules {
	approval := &Rules{Sources: []Source{{Name: "approval", Live: true, Fixed: a.Root}}}
	add := func(kind Kind, pattern string) {
		rule := Rule{Kind: kind, Pattern: pattern, Name: "approval[" + id + "]", Exact: !a.Subtree, Until: until}
		approval.List = append(approval.List, rule)
	}
	switch a.Op {
	case Connect:
		host := a.Target
		if strings.Contains(host, ":") {
			host = "[" + host + "]"
		}
		for _, ports := range a.Ports {
			add(hostApproved, ports.Entry(host))
		}
	case Call:
		add(ToolApproved, a.Target)
	default:
		add(approvalKinds[a.Op], glob.Escape(a.Target))
	}
	return r.with(approval)
}

// OnlyPublic reports whether an approval of a name would reach no private address, since only a wildcard asks for it.
func (p *Policy) OnlyPublic(a Ask) bool {
	named := func(r netRule) bool { return r.rule.Kind == NetworkAsk && !r.wildcard }
	return a.Op == Connect && isName(a.Target) && !p.Private && !slices.ContainsFunc(p.hosts.forName(a.Target), named)
}
