package learn

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/advise/sensitive"
	"github.com/agentd/agentd/internal/match/glob"
)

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
