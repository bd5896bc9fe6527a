package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
)

// bindView decides what becomes of each scratch and cache rule among bound ones: a cover, an allowance for the real
// folder, or nothing. It then marks the allowances that are real inside a cover.
func (b *binder) bindView(bound []Rule) ([]Rule, error) {
	list := make([]Rule, 0, len(bound))
	for _, rule := range bound {
		if !rule.Kind.coversFolder() {
			list = append(list, rule)
			continue
		}
		rules, err := b.bindCover(rule, bound)
		if err != nil {
			return nil, b.rules.errorAt(rule, "%s: %v", rule.Name, err)
		}
		list = append(list, rules...)
	}
	list = b.withoutNeedlessCovers(list)
	covers := folderCovers(list)
	if len(covers) == 0 && b.inForce != nil { // a grant has none of its own
		covers = folderCovers(b.inForce.List)
	}
	return b.markReal(list, covers), nil
}

// markReal finds the allowances that are for the host's own files although they lie in one of covers.
func (b *binder) markReal(list, covers []Rule) []Rule {
	marked := make([]Rule, 0, len(list))
	for _, rule := range list {
		cover, covered := innermost(covers, rule)
		rule.Real = covered && b.isReal(rule, cover)
		if covered && rule.Kind == FilesWrite && !rule.Real {
			continue // a profile's, whose changes go to the layer like all others there
		}
		if covered && rule.Entry == claudeState && !b.isOwn(rule) {
			continue // a variable has moved it into the state folder, where the layer takes its changes
		}
		marked = append(marked, rule)
		if rule.Real && rule.Kind == SocketsAllow { // or it would be hidden there, and every read be trapped
			rule.Kind = FilesRead
			marked = append(marked, rule)
		}
		if !rule.Real || rule.Kind != FilesWrite {
			continue
		}
		// A name can be made or replaced only if the folder around it is real.
		around := glob.Escape(NearestFolder(rule.Pattern))
		if around != rule.Pattern && len(around) > len(cover.Pattern) {
			rule.Kind, rule.Pattern = filesReal, around
			marked = append(marked, rule)
		}
	}
	return marked
}

// isOwn reports whether the user chose a rule's path. That includes the workspace.
func (b *binder) isOwn(rule Rule) bool {
	return !b.rules.Sources[rule.Source].Builtin ||
		slices.Contains([]string{".", placeGitStore, placeGitTop}, rule.Entry)
}

// bindCover returns the rules that stand for one scratch or cache rule.
func (b *binder) bindCover(rule Rule, bound []Rule) ([]Rule, error) {
	folder, _ := glob.Literal(rule.Pattern)
	takesOver := func(other Rule) bool {
		if b.isOwn(rule) {
			return other.Pattern == rule.Pattern && !b.rules.Sources[other.Source].Builtin
		}
		return b.isOwn(other) && inside(rule, other)
	}
	written := slices.ContainsFunc(bound, func(other Rule) bool { return other.Kind == FilesWrite && takesOver(other) })
	switch {
	case b.links.Resolve(folder) != folder: // the spelling after the link is the one that counts
		return nil, nil
	case b.isState(rule):
		return b.bindState(rule, folder, bound), nil
	case written:
		return nil, nil
	case b.site.View != ViewOwn || b.sharesAlready(folder):
		return b.share(rule, folder, bound)
	case b.inForce != nil && b.inForce.lists(rule.Kind, rule.Pattern):
		return []Rule{rule}, nil
	case b.inForce != nil && !b.isOwn(rule) && rule.Kind == FilesCache: // it was left out at the start
		return nil, nil
	case rule.Kind == FilesScratch && b.mustShare(rule, folder, bound):
		return b.share(rule, folder, bound)
	}
	err := b.canCover(rule, folder)
	switch {
	case err == nil:
		return []Rule{rule}, nil
	case b.isOwn(rule):
		return nil, err
	}
	return nil, nil
}

// canCover accepts a folder that the user could change or make anyway, so that a view gives nobody a say over the
// system's files.
func (b *binder) canCover(rule Rule, folder string) error {
	nearest := folder
	info, err := os.Lstat(nearest)
	for errors.Is(err, fs.ErrNotExist) {
		nearest = path.Dir(nearest)
		info, err = os.Lstat(nearest)
	}
	home := b.links.Resolve(b.site.Home)
	switch missing := nearest != folder; {
	case err != nil:
		return fmt.Errorf("%w; name another folder", err)
	case !info.IsDir():
		return fmt.Errorf("%s is not a folder; name one", nearest)
	case folder == "/" || glob.Within(folder, "/proc") || glob.Within(folder, "/sys") || folder == "/dev":
		return fmt.Errorf("no program could run without the real %s; name another folder", folder)
	case folder == b.site.Workspace:
		return errors.New("this is the workspace, and the work in it would be lost; name a folder inside it")
	case missing && glob.Within(folder, b.site.Workspace):
		return fmt.Errorf("%s does not exist, and agentd makes nothing in the workspace; make it first", folder)
	case missing && !b.isOwn(rule) &&
		(rule.Kind == FilesScratch || glob.Within(home, nearest) && home != nearest ||
			!b.isState(rule) && !b.hasToolFor(folder)):
		return fs.ErrNotExist
	}
	if err := unix.Faccessat2(unix.AT_FDCWD, nearest, unix.W_OK|unix.X_OK, unix.AT_EACCESS); err != nil {
		return fmt.Errorf("the user cannot change %s (%w); name a folder that they can", nearest, err)
	}
	return nil
}

// mustShare reports whether one of the user's allowances needs the real scratch folder itself. A mount can stand
// only for a folder that exists, if names are to be made or replaced there. And an overlay would look into a folder
// that is not the user's with more than their rights.
func (b *binder) mustShare(scratch Rule, folder string, bound []Rule) bool {
	return slices.ContainsFunc(bound, func(rule Rule) bool {
		if !rule.Kind.opens() || !b.isOwn(rule) || !inside(rule, scratch) {
			return false
		}
		if rule.Pattern == scratch.Pattern {
			return !b.owns(folder)
		}
		return rule.Kind == FilesWrite && NearestFolder(rule.Pattern) == folder
	})
}

func (b *binder) owns(name string) bool {
	var stat unix.Stat_t
	return b.site.UID == 0 || unix.Lstat(name, &stat) == nil && stat.Uid == b.site.UID
}

// NearestFolder returns the deepest existing folder that holds all that a bound pattern can name.
func NearestFolder(pattern string) string {
	for ; pattern != "/"; pattern = path.Dir(pattern) {
		if name, plain := glob.Literal(pattern); plain && isFolder(name) {
			return name
		}
	}
	return "/"
}

func isFolder(name string) bool {
	info, err := os.Lstat(name)
	return err == nil && info.IsDir()
}

// share returns what stands for a rule whose real folder is used. Of a cache that is only what the same file lets be
// read there: the rest may be programs, or credentials.
func (b *binder) share(rule Rule, folder string, bound []Rule) ([]Rule, error) {
	if rule.Kind == FilesCache {
		var parts []Rule
		for _, read := range bound {
			if read.Kind == FilesRead && read.Source == rule.Source && inside(read, rule) {
				read.Kind = FilesWrite
				parts = append(parts, read)
			}
		}
		if b.site.View == ViewShared { // the planner makes those that are missing
			parts = slices.DeleteFunc(parts, b.isUnused)
		}
		return parts, nil
	}
	if b.site.View != "" {
		return b.olderEntries(rule, folder, bound)
	}
	rule.Kind = FilesWrite
	return []Rule{rule}, nil
}

// withoutNeedlessCovers leaves out a cover that is there already, or lies directly in one of its own kind.
func (b *binder) withoutNeedlessCovers(list []Rule) []Rule {
	left := make([]Rule, 0, len(list))
	bounds := slices.DeleteFunc(slices.Clone(list), func(rule Rule) bool {
		return !rule.Kind.coversFolder() && (!rule.Kind.opens() || !b.isOwn(rule))
	})
	for i, rule := range list {
		if rule.Kind.coversFolder() {
			outer, _ := innermost(bounds, rule)
			// A later file builds on an earlier one, so its word counts.
			again := func(later Rule) bool { return later.Kind.coversFolder() && later.Pattern == rule.Pattern }
			// A state folder's plain data is real, which it could not be in another's cache.
			joins := outer.Kind == rule.Kind && sameMount(outer, rule) && !b.isState(rule)
			if joins || slices.ContainsFunc(list[i+1:], again) {
				continue
			}
		}
		left = append(left, rule)
	}
	return left
}

// isReal reports whether an allowance inside a cover is for the host's own files. In a cache, a folder that may only be
// read shows through instead, unless it is granted later.
func (b *binder) isReal(rule, cover Rule) bool {
	if !rule.Kind.opens() && rule.Kind != SocketsAllow {
		return false
	}
	if cover.Kind == FilesScratch {
		return b.isOwn(rule) || len(glob.Matches(rule.Pattern)) > 0
	}
	if !b.isOwn(rule) {
		return b.isPlainData(rule)
	}
	if rule.Kind != FilesRead {
		return true
	}
	if b.inForce != nil {
		return !slices.ContainsFunc(b.inForce.List, func(old Rule) bool {
			return old.Kind == FilesRead && old.Pattern == rule.Pattern && !old.Real
		})
	}
	name, plain := glob.Literal(rule.Pattern)
	return !plain || !isFolder(name)
}

// sameMount reports whether two folders are not known to lie on different mounts.
func sameMount(a, b Rule) bool {
	var mounts [2]unix.Statx_t
	for i, rule := range []Rule{a, b} {
		name, _ := glob.Literal(rule.Pattern)
		if unix.Statx(unix.AT_FDCWD, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_MNT_ID, &mounts[i]) != nil {
			return true
		}
	}
	return mounts[0].Mnt_id == mounts[1].Mnt_id
}

// movedCaches returns a cache rule for each folder that a file lets show through one of its caches, if a symlink or a
// mount has moved it elsewhere. People put large caches on other disks that way, and an overlay would not follow.
func (b *binder) movedCaches(bound []Rule) (more []Rule) {
	for _, t := range b.trails {
		if !b.isCached(t) || b.isState(t.rule) {
			continue
		}
		target := t.rule
		target.Pattern = t.steps[len(t.steps)-1].Pattern
		name, plain := glob.Literal(target.Pattern)
		parent := Rule{Pattern: path.Dir(target.Pattern)}
		moved := len(t.steps) > 1 || b.site.View == ViewOwn && !sameMount(parent, target)
		if plain && moved && slices.Contains(bound, target) && isFolder(name) {
			target.Kind = FilesCache
			more = append(more, target)
		}
	}
	return more
}

// isCached reports whether an allowance for reading lies in one of its own file's caches.
func (b *binder) isCached(read trail) bool {
	return read.rule.Kind == FilesRead && slices.ContainsFunc(b.caches[read.rule.Source], func(cache string) bool {
		return glob.Within(read.steps[0].Pattern, cache)
	})
}
