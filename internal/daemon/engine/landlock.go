package engine

import (
	"fmt"
	"regexp"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/landlock"
	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/seccomp"
)

// landlockEngine has Landlock allow reading and executing, and no change. seccomp hands each change to the broker,
// which judges the name and makes the call itself.
type landlockEngine struct{ host *Host }

func (landlockEngine) Name() Name                  { return Landlock }
func (landlockEngine) BrokerActs() bool            { return true }
func (landlockEngine) Claimer(uint64) *bpf.Claimer { return nil }

func (e landlockEngine) Plan(p *policy.Policy, site Site) broker.Plan {
	all := p.Grants() == policy.GrantsAll
	b := newPlanner(p, site, landlock.NewDomain(e.host.LandlockABI, !site.Attached))
	b.TrapFiles, b.TrapGuards = true, true
	b.TrapHandlers = !seccomp.RestartsTraps()
	kernelJudgesSends := b.Domain.HoldsSockets() && e.host.seesLandlock && !site.Attached
	b.TrapSends = all || !kernelJudgesSends || p.Restricts(policy.Connect)
	b.addAllowances(site.Home, func(rule policy.Rule, builtin bool) {
		if !builtin { // the few single files of the profiles are not worth slowing every read for
			b.trapReads(rule.Name + " names a pattern, a single file or a missing folder")
		}
	})
	if all { // nothing can be executed where Landlock does not allow it
		b.Hidden = true
		b.addRoot("/", false)
		b.trapReads("the policy has grants: all")
	}
	b.addSpares(site.View)
	b.noteWatched()
	switch {
	case site.UID == 0:
		b.trapReads("the sandbox runs as root")
	case p.AuditOnly:
		b.trapReads("the sandbox is audit-only")
	case p.Audits(policy.Read):
		b.trapReads("audit.allowed lists read")
	}
	return b.Plan
}

func (e landlockEngine) Start(plan *broker.Plan, config bpf.Config) (*bpf.Sandbox, error) {
	config.WatchOpens = !plan.Hidden
	maps, err := e.host.kernel.Add(config)
	if err != nil {
		return maps, err
	}
	return maps, e.Change(maps, plan, config.Policy)
}

// Change has the kernel judge the program that each exec loads, if Landlock would run one that p refuses.
// The broker alone cannot stop that, since a name can change after its verdict.
func (landlockEngine) Change(maps *bpf.Sandbox, plan *broker.Plan, p *policy.Policy) error {
	if !plan.Hidden && !p.Restricts(policy.Exec) && !maps.JudgesExecs() {
		return nil
	}
	if err := maps.JudgeExecs(p); err != nil {
		return fmt.Errorf("give the kernel the rules for programs: %w", err)
	}
	return nil
}

func (landlockEngine) CanChange(plan broker.Plan, old, next *policy.Policy) (c Conditions, err error) {
	trapsReads := plan.TrapReads != ""
	switch {
	case next.Restricts(policy.Delete) && !plan.Shortening:
		return c, errNoDelete
	case next.Restricts(policy.Exec) && !plan.Commands && !trapsReads:
		return c, errCommands
	}
	// A real path in a cover is mounted read-only if it may only be read.
	forWriting, err := policy.Compile(next.WithoutRealReads())
	if err != nil {
		return c, err
	}
	for _, root := range plan.Domain.Roots {
		switch {
		case isSpare(&plan, root):
		case root.Write && root.Mount && !forWriting.Throughout(policy.Write, root.Path):
			return c, fmt.Errorf("the kernel lets this sandbox write all of %s, and cannot take that back; "+
				"name only whole folders there, with nothing restricted in them, or start a new sandbox", root.Path)
		case root.Write && !root.Mount && !next.Throughout(policy.Write, root.Path):
			return c, fmt.Errorf("the kernel lets this sandbox write to %s, and cannot take that back; "+
				"keep it allowed, or start a new sandbox", root.Path)
		case plan.Hidden || c.Hidden || next.Throughout(policy.Read, root.Path):
		case !trapsReads:
			return c, fmt.Errorf("the kernel lets this sandbox read all of %s, and cannot take that back; %s",
				root.Path, remedy)
		default:
			c.Hidden = true
		}
	}
	mirrored := Mirrored(&plan, next)
	for _, rule := range beyondRoots(&plan, old, next) {
		if isMirrored(rule, mirrored) {
			continue
		}
		if !trapsReads {
			return c, unreadable(&plan, rule)
		}
		c.Warnings = append(c.Warnings, "programs in "+rule.Pattern+" can be read but not executed, "+
			"since the sandbox started without grants: all")
	}
	if next.Restricts(policy.Connect) && !plan.TrapSends {
		c.Warnings = append(c.Warnings, "the sockets in sockets.allow can be connected to, but not sent to by name, "+
			"since the sandbox started without any and without grants: all")
	}
	return c, nil
}

// beyondRoots returns the new allowances that reach past what Landlock allows.
func beyondRoots(plan *broker.Plan, old, next *policy.Policy) (rules []policy.Rule) {
	known := map[string]bool{}
	for _, rule := range old.List {
		known[rule.Pattern] = known[rule.Pattern] || isAllowance(rule)
	}
	readable, _ := plan.Roots()
	for _, rule := range next.List {
		if !isAllowance(rule) || known[rule.Pattern] {
			continue
		}
		prefix := glob.LiteralPrefix(rule.Pattern)
		absent := next.Sources[rule.Source].Builtin && len(glob.Matches(rule.Pattern)) == 0 // as at a start
		if !readable.Covers(prefix) && !throughLink(prefix) && !absent {
			rules = append(rules, rule)
		}
	}
	return rules
}

var otherProcess = regexp.MustCompile(`^/proc/\d+/`)

func (landlockEngine) Blame(plan *broker.Plan, path string, allowed bool) Refuser {
	switch {
	case allowed && otherProcess.MatchString(path):
		return ByProcessCheck
	case !allowed && plan.TrapReads != "":
		return ByEngine
	}
	return ByLandlock
}
