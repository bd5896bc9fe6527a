package learn

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/advise/sensitive"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// exception is a path that a restriction stands in the way of.
type exception struct {
	need
	by *policy.Rule
}

// file learns an operation on a path, which may lack an allowance, an exception or both.
func (l *learner) file(n need, op policy.Op) {
	name := n.target
	if !path.IsAbs(name) || path.Clean(name) != name {
		l.leave(n, unspellable)
		return
	}
	if n.cause == policy.CauseNotPublic {
		l.withhold(n, policy.FilesRead, l.pattern(name, false), "not every user may read these, so they may be secret.")
		return
	}
	if l.base.File(op, name).Allowed {
		if n.role != "" { // the rule objected to a move, a link or an age, not to the path
			l.leave(n, n.rule+" refused it. "+n.reason)
		}
		return
	}
	if d := l.open.File(op, name); op == policy.Exec && d.Unlisted() {
		l.addPath(n, policy.CommandsAllow, name, true, "")
	} else if !d.Allowed {
		l.blocked(n, d)
		return
	}
	list := policy.FilesWrite
	switch op {
	case policy.Exec, policy.Read:
		op, list = policy.Read, policy.FilesRead
	case policy.Connect:
		list = policy.SocketsAllow
	}
	unlisted, restriction := !l.allExcepted.File(op, name).Allowed, l.allAllowed.File(op, name)
	if warning := l.danger(n, op); warning != "" {
		if unlisted {
			l.withhold(n, list, l.pattern(name, false), warning)
		}
		if !restriction.Allowed {
			l.withhold(n, policy.FilesExcept, l.pattern(name, false), warning)
		}
		return
	}
	if !restriction.Allowed {
		l.exceptions = append(l.exceptions, exception{n, restriction.Rule})
	}
	switch {
	case !unlisted:
	case list == policy.SocketsAllow:
		l.addPath(n, list, name, true, "")
	case list == policy.FilesRead:
		l.reads = append(l.reads, n)
	default:
		l.writes.add(n)
	}
}

var memoryDevices = []string{"/dev/mem", "/dev/kmem", "/dev/port"}

// danger says why a rule for a path itself must be a person's decision, if it must.
func (l *learner) danger(n need, op policy.Op) string {
	info, err := os.Lstat(n.target)
	// A rule covers all that may come to lie beneath it, so what is missing counts as a folder.
	folder := err != nil || info.IsDir()
	switch {
	case op == policy.Connect && !sensitive.DataSocket(n.target):
		return socketDanger(n.target)
	case l.credentials.Is(n.target) || n.role == policy.RoleProfile && n.list == policy.FilesDeny:
		return "the run touched these credentials. Allowing them hands them over."
	case folder && l.tooWide(n.target):
		return "a rule for these would open all that is in them. If the run only made them, make them beforehand."
	case folder && l.mayHoldCredentials(n.target):
		return "these folders hold credentials, or were too large to search."
	case err == nil && (info.Mode().Type() == fs.ModeDevice || slices.Contains(memoryDevices, n.target)):
		return "these devices give a whole disk or the memory, past every file rule."
	}
	return ""
}

func (l *learner) mayHoldCredentials(dir string) bool {
	holds, known := l.holds[dir]
	if !known {
		holds = l.credentials.MayHold(dir, l.deadline)
		l.holds[dir] = holds
	}
	return holds
}

func (l *learner) addFiles() {
	var written, reads tree
	for _, c := range l.cover(&l.writes, "/", true) {
		written.add(need{target: c.name})
		l.addPath(c.need, policy.FilesWrite, c.name, true, "")
	}
	for _, n := range l.reads {
		if !written.covers(n.target) {
			reads.add(n)
		}
	}
	for _, c := range l.cover(&reads, "/", false) {
		l.addPath(c.need, policy.FilesRead, c.name, false, "")
	}
	l.addExceptions()
}

func (l *learner) addPath(n need, list policy.Kind, name string, temporary bool, comment string) {
	if inexact(name) {
		l.leave(n, unspellable)
	} else {
		l.add(n, list, l.pattern(name, temporary), comment)
	}
}

// addExceptions lifts restrictions for single paths, or for a folder with many of them.
func (l *learner) addExceptions() {
	inFolder := map[string]map[string]bool{}
	for _, e := range l.exceptions {
		dir := path.Dir(e.target)
		if inFolder[dir] == nil {
			inFolder[dir] = map[string]bool{}
		}
		inFolder[dir][e.target] = true
	}
	var lifted tree
	for _, e := range l.exceptions {
		name := e.target
		if dir := path.Dir(name); len(inFolder[dir]) >= manyRules && l.onlyRestriction(e.by, dir) {
			name = dir
		}
		switch {
		case lifted.covers(name):
		case l.hidesOthers(e.by, name):
			l.withhold(e.need, policy.FilesExcept, l.pattern(name, false),
				"an exception here would also lift other restrictions beneath it.")
		default:
			l.addPath(e.need, policy.FilesExcept, name, e.op != string(policy.Read), lifts(e.by))
			lifted.add(need{target: name})
		}
	}
}

// restrictions lists the kinds of rule that an exception lifts.
var restrictions = []policy.Kind{policy.FilesDeny, policy.FilesProtect, policy.FilesNoDelete, policy.FilesAsk}

// hidesOthers reports whether a rule other than this one names something beneath a path.
func (l *learner) hidesOthers(rule *policy.Rule, name string) bool {
	if l.base.HoldsGuardedNames(name) {
		return true
	}
	beneath := glob.Escape(name) + "/"
	return slices.ContainsFunc(l.base.List, func(other policy.Rule) bool {
		return strings.HasPrefix(other.Pattern, beneath) && other.Name != rule.Name &&
			slices.Contains(restrictions, other.Kind)
	})
}

// onlyRestriction reports whether an exception for dir lifts this rule and no other.
func (l *learner) onlyRestriction(rule *policy.Rule, dir string) bool {
	wild := slices.ContainsFunc(l.base.List, func(other policy.Rule) bool {
		start, _, wild := strings.Cut(other.Pattern, "*")
		return wild && strings.HasPrefix(glob.Escape(dir)+"/", start) && slices.Contains(restrictions, other.Kind)
	})
	return l.allAllowed.File(policy.Delete, dir).Rule.Name == rule.Name &&
		!wild && !l.hidesOthers(rule, dir) && l.mayOpen(dir, true)
}
