package learn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/advise/sensitive"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

const (
	// searchLimit bounds the search for credentials. A folder that was not searched is not opened.
	searchLimit = 10 * time.Second
	// maxEntries bounds each list, well below what a policy may hold.
	maxEntries = 500
	// maxExamples and maxCauses bound the account of what stays refused.
	maxExamples, maxCauses = 3, 20

	unspellable = "No rule can spell this name."
)

type learner struct {
	*Record
	out         compose.Policy
	paths       compose.Paths
	credentials *sensitive.Credentials
	deadline    time.Time
	// touched has the targets of all needs. holds and globs remember what searches have found.
	touched, holds map[string]bool
	globs          map[string][]string

	// base is what the policy extends. The others tell what it lacks: allExcepted has an exception for
	// every path, allAllowed every allowance, and open both. anyName allows anyHost and nothing else.
	base, allExcepted, allAllowed, open, anyName *policy.Policy

	reads      []need
	writes     tree
	exceptions []exception
	entries    map[policy.Kind]map[string]bool
	// left holds, for each cause, what stays refused.
	left     map[string][]string
	withheld bool
}

// Policy returns the policy, and whether it allows all that the run did. site describes the
// sandbox's user.
func (r *Record) Policy(site policy.Site, profileDirs []string) (yaml string, complete bool, err error) {
	site.Workspace = cmp.Or(r.Workspace, "/proc/unknown")
	l := &learner{
		Record: r, deadline: time.Now().Add(searchLimit),
		holds: map[string]bool{}, touched: map[string]bool{}, globs: map[string][]string{},
		entries: map[policy.Kind]map[string]bool{}, left: map[string][]string{},
	}
	l.paths.Workspace = glob.Resolve(site.Workspace)
	if site.Home != "" {
		l.paths.Home = glob.Resolve(site.Home)
	}
	l.out.Note("Learned from sandbox %s: %s", cmp.Or(r.Sandbox.Name, r.Sandbox.ID), text.Clip(r.Command, 80))
	l.out.Note("It allows what that run did, good or bad. Read it before you use it.")
	request := r.base(profileDirs, &l.out)
	if err := l.prepare(request, site); err != nil {
		return "", false, err
	}

	needs := slices.SortedFunc(maps.Keys(r.needs), func(a, b need) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.target, b.target), cmp.Compare(a.op, b.op),
			cmp.Compare(a.rule, b.rule), cmp.Compare(a.reason, b.reason))
	})
	connected := map[string]bool{}
	for _, n := range needs {
		l.touched[n.target] = true
		if n.kind == audit.Net && !n.quiet {
			connected[n.target[:max(0, strings.LastIndexByte(n.target, ':'))]] = true
		}
	}
	for _, n := range needs {
		if n.kind != audit.DNS || !connected[n.target] {
			l.learn(n)
		}
	}
	l.addFiles()
	complete = l.conclude()
	if _, err := l.out.Compile(request, site); err != nil {
		return "", false, fmt.Errorf("the policy for this run would not load: %w", err)
	}
	return l.out.String(), complete, nil
}

func (l *learner) prepare(request policy.Spec, site policy.Site) (err error) {
	extends, anyName := l.out.Extends, &compose.Policy{}
	if err := anyName.Add(policy.NetworkAllow, compose.Entry{Pattern: anyHost}); err != nil {
		return err
	}
	for into, p := range map[**policy.Policy]*compose.Policy{
		&l.base:        compose.Opened(extends),
		&l.allExcepted: compose.Opened(extends, policy.FilesExcept),
		&l.allAllowed:  compose.Opened(extends, policy.FilesWrite, policy.SocketsAllow),
		&l.open:        compose.Opened(extends, policy.FilesWrite, policy.SocketsAllow, policy.FilesExcept),
		&l.anyName:     anyName,
	} {
		if *into, err = p.Compile(request, site); err != nil {
			return fmt.Errorf("cannot load what the run's policy extends: %w", err)
		}
	}
	l.credentials, err = sensitive.For(site.Home)
	return err
}

func (l *learner) learn(n need) {
	switch {
	case n.role == policy.RoleBaseline:
		l.leave(n, fmt.Sprintf("The administrator's %s cannot be lifted.", n.rule))
	case n.role == policy.RoleGuard:
		l.leave(n, "This is agentd's own refusal. "+n.reason)
	case n.quiet && (n.kind != audit.File || !l.credentials.Is(n.target)):
		// Programs do without these, so only a credential among them is worth a word.
	case n.cause == policy.CauseOthersTerminal: // its number will be another's by the next run
		l.leave(n, n.reason)
	case n.kind == audit.File:
		l.file(n, policy.Op(n.op))
	case n.kind == audit.Exec:
		l.file(n, policy.Exec)
	case n.kind == audit.Socket:
		l.socket(n)
	case n.op == audit.OpRequest:
		l.leave(n, n.reason)
	case n.kind == audit.Net && n.op == audit.OpAccept:
		l.peer(n)
	case n.kind == audit.Net, n.kind == audit.DNS:
		l.host(n)
	case n.kind == audit.Syscall:
		l.syscall(n)
	default:
		l.leave(n, cmp.Or(n.reason, "No rule allows this."))
	}
}

func (l *learner) syscall(n need) {
	switch d := l.base.Syscall(n.target); {
	case d.Allowed:
	case l.base.Sources[d.Rule.Source].Fixed:
		l.blocked(n, d)
	default:
		l.add(n, policy.SyscallsAllow, n.target, lifts(d.Rule))
	}
}

func lifts(rule *policy.Rule) string {
	return strings.TrimSpace("Lifts " + rule.Name + ". " + rule.Reason)
}

func (l *learner) add(n need, list policy.Kind, pattern, comment string) {
	l.addEntry(n, list, compose.Entry{Pattern: pattern, Comment: comment})
}

func (l *learner) addEntry(n need, list policy.Kind, e compose.Entry) {
	if l.entries[list] == nil {
		l.entries[list] = map[string]bool{}
	}
	if len(l.entries[list]) >= maxEntries && !l.entries[list][e.Pattern] {
		l.leave(n, fmt.Sprintf("%s would need more than %d entries; cover these with wider ones.", list, maxEntries))
		return
	}
	if err := l.out.Add(list, e); err != nil {
		l.leave(n, unspellable)
		return
	}
	l.entries[list][e.Pattern] = true
	l.withheld = l.withheld || e.Off && !n.quiet
}

// withhold adds an entry commented out.
func (l *learner) withhold(n need, list policy.Kind, pattern, warning string) {
	l.addEntry(n, list, compose.Entry{Pattern: pattern, Off: true, Comment: "WARNING: " + warning})
}

// leave notes that a need stays refused.
func (l *learner) leave(n need, cause string) {
	what, known := n.op+" "+text.Clip(n.target, 120), l.left[cause]
	if !n.quiet && (len(known) == 0 || known[len(known)-1] != what) {
		l.left[cause] = append(known, what)
	}
}

// blocked reports a restriction that no entry of an extending policy can lift.
func (l *learner) blocked(n need, d policy.Decision) {
	rule := d.Rule
	remedy := ". " + rule.Reason
	if rule.Source >= 0 && !l.base.Sources[rule.Source].Builtin {
		remedy = fmt.Sprintf("; take it out of %s:%d.", l.base.Sources[rule.Source].Name, rule.Line)
	}
	l.leave(n, "Nothing lifts "+rule.Name+remedy)
}

// conclude says what the policy may lack, and reports whether that is nothing.
func (l *learner) conclude() (complete bool) {
	note := func(applies bool, sentence string) {
		if applies {
			l.out.Note("%s", sentence)
		}
	}
	note(l.Lost > 0, fmt.Sprintf("WARNING: the host lost %d events meanwhile, so rules may be missing.", l.Lost))
	note(l.overflowed, fmt.Sprintf("WARNING: only the first %d different operations were considered.", maxNeeds))
	note(l.Workspace == "", "WARNING: the start of the run has left the log, so rules may be missing.")
	note(l.AllowedExpired, "WARNING: allowed operations of the run's time have left the log, so rules may be missing.")
	note(!l.Ended, "The sandbox has not ended, and may need more.")
	note(l.refused, "The run was refused things, and may go further now; --audit-only finds all at once.")
	note(l.flagged, "What the run's flags allowed is included, except reads: repeat any --allow-read.")
	note(l.withheld, "What is commented out below stays refused.")
	note(len(l.left) == 0 && len(l.entries) == 0, "The run needed nothing more.")

	causes := slices.Sorted(maps.Keys(l.left))
	if len(causes) > 0 {
		l.out.Note("")
		l.out.Note("Still refused:")
	}
	for _, cause := range causes[:min(len(causes), maxCauses)] {
		all := l.left[cause]
		examples := strings.Join(all[:min(len(all), maxExamples)], ", ")
		if len(all) > maxExamples {
			examples += fmt.Sprintf(" and %d more", len(all)-maxExamples)
		}
		l.out.Note("  * %s: %s", examples, cause)
	}
	if len(causes) > maxCauses {
		l.out.Note("  * More, for %d other causes; see agentctl events --denied.", len(causes)-maxCauses)
	}
	sawAll := l.Lost == 0 && !l.overflowed && l.Workspace != "" && !l.AllowedExpired
	return sawAll && len(l.left) == 0 && !l.withheld
}
