package policy

import (
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agentd/agentd/internal/match/glob"
)

// commonFolders hold the files of many programs, or of many people.
var commonFolders = slices.Concat(TemporaryFolders, strings.Fields(`
	/home /media /mnt /root /run/media /run/user /srv /var/cache /var/lib /var/log`))

// TemporaryFolders are those that all programs share.
var TemporaryFolders = []string{"/dev/shm", "/tmp", "/var/tmp"}

// inTemporaryFolder reports whether a resolved path lies in a temporary folder, and not in a home folder there.
func (b *binder) inTemporaryFolder(name string) bool {
	return !glob.Within(name, b.landmarks.home) && liesInAny(name, TemporaryFolders)
}

// personalFolders lie in the home folder, and hold anything.
var personalFolders = []string{"Desktop", "Documents", "Downloads"}

// landmarks tell whether a path is more than one tool's own. A rule that someone wrote says what it opens; one that
// follows a variable, a symlink or the PATH must not open more than was meant. All paths here are resolved.
type landmarks struct {
	home string
	// xdg are the folders in which each tool has one of its own.
	xdg []string
	// caches are those of xdg that stand for ~/.cache.
	caches []string
	// broad are the other folders of which only a part may be allowed.
	broad []string
	// named are the paths that built-in rules allow. What holds one is a folder that its profile chose not to open.
	named []string
	// denied are never allowed, in part or whole.
	denied []string
}

func (b *binder) findLandmarks() landmarks {
	home := b.links.Resolve(b.site.Home)
	l := landmarks{home: home, broad: slices.Clone(commonFolders)}
	l.broad = append(l.broad, home, b.links.Resolve(b.site.AccountHome), b.site.Workspace)
	for _, name := range personalFolders {
		l.broad = append(l.broad, path.Join(home, name))
	}
	for _, m := range xdgMovers {
		both := []string{b.links.Resolve(b.site.expandHome(m.usual)), b.links.Resolve(b.locate(m.usual))}
		l.xdg = append(l.xdg, both...)
		if m.usual == usualCache {
			l.caches = both
		} else {
			l.broad = append(l.broad, both...)
		}
	}
	for _, t := range b.trails {
		name, plain := glob.Literal(t.steps[len(t.steps)-1].Pattern)
		switch {
		case !plain || !path.IsAbs(name) || isDeviceName(name):
		case t.rule.Kind == FilesDeny && b.rules.Sources[t.rule.Source].Builtin:
			l.denied = append(l.denied, name)
		case b.isUsual(t.rule) && widens(t.rule.Kind):
			l.named = append(l.named, home+t.rule.Pattern[1:])
		}
	}
	return l
}

// isBroad reports whether a folder is or holds one that many programs or people use.
func (l landmarks) isBroad(dir string) bool {
	return isSomeones(dir) || holdsAny(dir, l.broad) || holdsAny(dir, l.caches)
}

// hiddenBy reports whether a cache at a path would take the place of a landmark. It uncovers nothing by itself.
func (l landmarks) hiddenBy(dir string) bool {
	return !utf8.ValidString(dir) || isSomeones(dir) || holdsAny(dir, l.broad) || liesInAny(dir, l.denied)
}

// isSomeones reports whether a folder holds all that a user has.
func isSomeones(dir string) bool { return path.Dir(dir) == "/home" || path.Dir(dir) == "/run/user" }

func holdsAny(dir string, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return glob.Within(name, dir) })
}

func liesInAny(name string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return glob.Within(name, dir) })
}

// isToolsOwn reports whether a path is like ~/.tool or ~/.config/tool, where a tool keeps its logins too.
func (l landmarks) isToolsOwn(name string) bool {
	dir := path.Dir(name)
	return dir == l.home && isHidden(name) || slices.Contains(l.xdg, dir)
}

// uncoveredBy reports whether allowing a path would uncover a landmark, or could not be written down.
func (l landmarks) uncoveredBy(name string) bool {
	beneath := func(mark string) bool { return mark != name && glob.Within(mark, name) }
	return !utf8.ValidString(name) || l.isBroad(name) ||
		slices.ContainsFunc(l.named, beneath) || holdsAny(name, l.denied) || liesInAny(name, l.denied)
}
