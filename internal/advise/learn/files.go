package learn

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/advise/compose"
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
	if l.base.File(op, name).Allowed {
		if n.role != "" { // the rule objected to a move or a link, not to the path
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

// A folder takes the place of its rules when this many of its own files were touched, or when this
// many rules lie beneath it.
const manyFiles, manyRules = 2, 4

// shared folders hold the things of many programs, or a person's papers.
var shared = strings.Fields(`
	~/.config ~/.cache ~/.local ~/.local/share ~/.local/state ~/.var ~/.var/app ~/snap ~/Desktop ~/Documents ~/Downloads
	/home/* /var/home /var/home/* /media/* /mnt/? /run/user /run/user/* /run/media /run/media/* /dev/shm
	/var/backups /var/cache /var/lib /var/log /var/mail /var/spool /var/tmp /usr/lib /usr/local /usr/share`)

// tooWide reports whether a rule for a folder would open the home folder, a top-level folder, the
// workspace's neighbours, or the like.
func (l *learner) tooWide(dir string) bool {
	return strings.Count(dir, "/") < 2 || glob.Within(l.paths.Home, dir) || glob.Within(l.paths.Workspace, dir) ||
		sensitive.MatchesAny(shared, compose.Paths{Home: l.paths.Home}.Literal(dir))
}

// mayOpen reports whether a rule may name a whole folder for the sake of some of its files.
func (l *learner) mayOpen(dir string, write bool) bool {
	top, _, _ := strings.Cut(dir[1:], "/")
	kernel := top == "proc" || top == "sys" || top == "dev" && !glob.Within(dir, "/dev/shm")
	runsOutside := top == "etc" || path.Base(dir) == "bin" || path.Base(dir) == "sbin"
	return !kernel && (!write || !runsOutside) && !l.tooWide(dir) && !l.mayHoldCredentials(dir)
}

// tree holds touched paths, by their components.
type tree struct {
	need     *need
	children map[string]*tree
}

func (t *tree) add(n need) {
	for name := range strings.SplitSeq(n.target[1:], "/") {
		if t.children == nil {
			t.children = map[string]*tree{}
		}
		if t.children[name] == nil {
			t.children[name] = &tree{}
		}
		t = t.children[name]
	}
	t.need = &n
}

// covers reports whether the tree holds a path, or a folder above it.
func (t *tree) covers(name string) bool {
	for part := range strings.SplitSeq(name[1:], "/") {
		t = t.children[part]
		if t == nil || t.need != nil {
			break
		}
	}
	return t != nil && t.need != nil
}

// cover is the path of a rule, and one of the needs that it meets.
type cover struct {
	name string
	need need
}

// cover returns few paths that cover the tree at dir.
func (l *learner) cover(t *tree, dir string, write bool) (covers []cover) {
	if t.need != nil {
		return []cover{{dir, *t.need}}
	}
	files, unstable := 0, false
	for _, name := range slices.Sorted(maps.Keys(t.children)) {
		child := t.children[name]
		covers = append(covers, l.cover(child, path.Join(dir, name), write)...)
		if child.need != nil {
			files++
		}
		// A new name that is a number, such as a process's or the time, will differ next time too.
		isNew := write && child.need != nil
		unstable = unstable || inexact(name) ||
			isNew && (strings.Trim(name, digits) == "" || isTemporary(path.Join(dir, name)))
	}
	cache := path.Dir(dir) == l.paths.Home+"/.cache"
	many := files >= manyFiles || len(covers) >= manyRules
	if len(covers) > 0 && (many || unstable || cache) && l.mayOpen(dir, write) {
		return []cover{{dir, covers[0].need}}
	}
	return covers
}
