package broker

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/landlock"
	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/seccomp"
)

// Plan divides a policy between Landlock and the broker.
type Plan struct {
	// LSM says that the lsm engine judges files, sockets and signals. The broker then only reports
	// denied system calls, and judges a few rare ones.
	LSM    bool            `json:"lsm,omitempty"`
	Domain landlock.Domain `json:"domain"`
	// TrapFiles says that the broker judges files, sockets and signals.
	TrapFiles bool `json:"trap_files,omitempty"`
	// TrapReads is the reason why opens for reading are trapped, or empty if Landlock alone judges them.
	TrapReads string `json:"trap_reads,omitempty"`
	// Hidden says that Landlock grants reading something that the policy does not, so that no open
	// for reading may continue.
	Hidden bool `json:"hidden,omitempty"`
	// TrapSends says that sending a message is trapped, since it may name a Unix socket.
	TrapSends bool `json:"trap_sends,omitempty"`
	// TrapHandlers says that the broker traces the processes whose signals could fail a trapped call.
	TrapHandlers bool `json:"trap_handlers,omitempty"`
	// TrapState says that the broker knows the calls of stateTraps. An adopted sandbox's may not.
	TrapState bool `json:"trap_state,omitempty"`
	// Commands and Shortening say that executing and shortening a file are judged, whatever the rules are by now.
	Commands   bool `json:"commands,omitempty"`
	Shortening bool `json:"shortening,omitempty"`
}

// Host is what a plan depends on besides the policy.
type Host struct {
	// ABI is Landlock's, or 0 if there is none, which only the lsm engine can do without.
	ABI int
	LSM bool
	// SeesLandlock says that Landlock's refusals become events without a trap.
	SeesLandlock bool
	UID          uint32
	Home         string
	// Attached says that the sandbox's threads will each be in a Landlock domain of their own.
	Attached bool
}

// NewPlan looks at the file system and makes the missing cache folders of built-in profiles, so
// call it with the rights of the sandbox's user.
func NewPlan(p *policy.Policy, host Host) Plan {
	all := p.Grants() == policy.GrantsAll
	plan := Plan{
		Domain:   landlock.NewDomain(host.ABI, !host.Attached),
		Commands: all || p.Restricts(policy.Exec), Shortening: all || p.Restricts(policy.Delete),
		TrapHandlers: !seccomp.RestartsTraps(), TrapState: true, TrapFiles: true,
	}
	plan.TrapSends = all || !plan.Domain.HoldsSockets() || !host.SeesLandlock || host.Attached || p.Restricts(policy.Connect)
	trap := func(format string, args ...any) {
		if plan.TrapReads == "" {
			plan.TrapReads = fmt.Sprintf(format, args...)
		}
	}
	var allowances []policy.Rule
	for _, rule := range p.List {
		if rule.Kind == policy.FilesRead || rule.Kind == policy.FilesWrite {
			allowances = append(allowances, rule)
		}
	}
	// Shorter first, so that a folder is granted before what lies in it.
	slices.SortStableFunc(allowances, func(a, b policy.Rule) int { return len(a.Pattern) - len(b.Pattern) })
	granted := grantSet{}
	for _, rule := range allowances {
		name, literal := glob.Literal(rule.Pattern)
		builtin := p.Sources[rule.Source].Builtin
		if builtin && literal && rule.Kind == policy.FilesWrite && strings.HasPrefix(name, host.Home+"/") && p.File(policy.Write, name).Allowed {
			makeCache(host.Home, name)
		}
		covered := granted.covers(literalPrefix(rule.Pattern))
		if covered && (!literal || !strings.HasPrefix(name, "/dev/")) {
			continue
		}
		lasting := covered
		for _, match := range glob.Matches(rule.Pattern) {
			info, err := os.Lstat(match)
			if err != nil {
				continue
			}
			lasting = lasting || literal && info.Mode()&(fs.ModeDir|fs.ModeDevice|fs.ModeSymlink) != 0
			// A folder that is denied is granted all the same if an exception may lie beneath it.
			if info.Mode()&fs.ModeSymlink != 0 || !info.IsDir() && !p.File(policy.Read, match).Allowed {
				continue
			}
			write := isDevice(match, info) && p.Throughout(policy.Write, match)
			if !write && granted.covers(match) {
				continue
			}
			granted[match] = true
			plan.Domain.Grants = append(plan.Domain.Grants, landlock.Grant{Path: match, Write: write})
			if info.IsDir() && !p.Throughout(policy.Read, match) {
				plan.Hidden = true
				trap("the policy hides files inside %s", match)
			}
		}
		// Landlock's rules follow inodes, and a file is replaced whenever it is saved. The few
		// single files of the built-in profiles are not worth slowing every read for.
		switch {
		case lasting || builtin && (!host.LSM || rule.Kind != policy.FilesWrite) || throughLink(name):
		case host.LSM:
			// No broker will open these, so a second layer has to grant the folder that they can appear in.
			dir := existingFolder(literalPrefix(rule.Pattern))
			granted[dir], plan.Domain.Grants = true, append(plan.Domain.Grants, landlock.Grant{Path: dir})
		default:
			trap("%s names a pattern, a single file or a missing folder", rule.Name)
		}
	}
	if host.LSM {
		return plan.secondLayer(p.Grants() == policy.GrantsNone && !p.AuditOnly && host.ABI >= 2)
	}
	if all { // nothing can be executed where Landlock does not grant it
		plan.Hidden, plan.Domain.Grants = true, append(plan.Domain.Grants, landlock.Grant{Path: "/"})
		trap("the policy has grants: all")
	}
	if host.UID == 0 {
		trap("the sandbox runs as root")
	}
	if p.AuditOnly {
		trap("the sandbox is audit-only")
	}
	if p.Audits(policy.Read) {
		trap("audit.allowed lists read")
	}
	return plan
}

// secondLayer returns the lsm engine's plan. A Landlock domain can never be widened, so it repeats
// the allowlist only for a policy that will not be either.
func (p *Plan) secondLayer(wanted bool) Plan {
	plan := Plan{LSM: true, TrapState: true, Commands: p.Commands, Shortening: p.Shortening}
	if wanted {
		plan.Domain = landlock.NewReadDomain()
		plan.Domain.Grants = p.Domain.Grants
	}
	return plan
}

func existingFolder(name string) string {
	for ; name != "/"; name = path.Dir(name) {
		if info, err := os.Lstat(name); err == nil && info.IsDir() {
			break
		}
	}
	return name
}

// makeCache makes a cache folder in an existing home. If that fails the user could not have made
// it either.
func makeCache(home, name string) {
	if _, err := os.Stat(home); err == nil {
		_ = os.MkdirAll(name, 0o755)
	}
}

// throughLink reports whether a spelling leads through a symlink. No resolved path matches it, and
// the rule's next spelling is the one that counts.
func throughLink(name string) bool { return name != "" && glob.Resolve(name) != name }

func literalPrefix(pattern string) string {
	for ; ; pattern = path.Dir(pattern) {
		if name, ok := glob.Literal(pattern); ok {
			return name
		}
	}
}

// isDevice reports whether a path is a device or holds only terminals. What opening one means can
// depend on who opens it, so that is left to the caller itself.
func isDevice(name string, info fs.FileInfo) bool {
	var stat unix.Statfs_t
	return info.Mode()&fs.ModeDevice != 0 || unix.Statfs(name, &stat) == nil && stat.Type == unix.DEVPTS_SUPER_MAGIC
}

// grantSet holds paths, each of which stands for its subtree.
type grantSet map[string]bool

func (s grantSet) covers(name string) bool {
	if name == "" {
		return false
	}
	for ; len(name) > 1; name = name[:strings.LastIndexByte(name, '/')] {
		if s[name] {
			return true
		}
	}
	return s["/"]
}

func (p *Plan) grants() (read, write grantSet) {
	read, write = grantSet{}, grantSet{}
	for _, g := range p.Domain.Grants {
		if read[g.Path] = true; g.Write {
			write[g.Path] = true
		}
	}
	return read, write
}

// TrapsExec reports whether the broker sees every exec.
func (p *Plan) TrapsExec(rules *policy.Policy) bool {
	return !p.LSM && (p.TrapReads != "" || p.Commands || rules.Restricts(policy.Exec))
}

func (p *Plan) trapsShortening(rules *policy.Policy) bool {
	return p.Shortening || rules.Restricts(policy.Delete)
}

// LandlockRefusesReads reports whether a read can be refused with no other enforcer seeing it.
func (p *Plan) LandlockRefusesReads() bool { return !p.Domain.Absent() && !p.Hidden }

// Granted reports whether Landlock lets a resolved path be read.
func (p *Plan) Granted(path string) bool {
	readable, _ := p.grants()
	return readable.covers(path)
}
