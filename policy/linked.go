package policy

import (
	"io/fs"
	"path"
	"slices"

	"github.com/agentd/agentd/internal/match/glob"
)

// addLinkedSettings lets an agent read the settings that the user has linked into its folder from elsewhere. Earlier
// releases let a sandbox write that folder, so its links are otherwise not followed; but none under these names.
func (b *binder) addLinkedSettings(writable func(dir string) bool) {
	folders := listings{}
	for _, t := range slices.Clone(b.trails) {
		if t.rule.Kind != FilesCache || !b.isState(t.rule) || !b.isTrusted(t.rule, t.steps, writable) {
			continue
		}
		read, protect := t.rule, t.rule
		read.Kind, protect.Kind = FilesRead, FilesProtect
		protect.Reason = settingReason
		for _, link := range b.namedLinks(t, folders) {
			target := trail{read, b.links.Follow(glob.Escape(link))[1:]}
			if len(target.steps) > 0 && writable(target.end()) && !b.landmarks.uncoveredBy(target.end()) {
				b.keep(protect, target.steps...)
			}
			if len(target.steps) == 0 || b.site.madeSinceStart(link) || b.landmarks.uncoveredBy(target.end()) {
				continue
			}
			if b.isTrusted(read, target.steps[1:], writable) {
				b.keep(read, glob.Step{Pattern: target.steps[len(target.steps)-1].Pattern})
			}
		}
	}
}

func (b *binder) isTrusted(rule Rule, steps []glob.Step, writable func(dir string) bool) bool {
	return !slices.ContainsFunc(steps, func(s glob.Step) bool { return b.distrust(rule, s.Link, writable) != "" })
}

// namedLinks returns the links in a folder that its own profile names, and those one level down.
func (b *binder) namedLinks(folder trail, folders listings) (links []string) {
	entries, _ := folders.of(folder.end())
	for _, entry := range entries {
		name := path.Join(folder.end(), entry.Name())
		if entry.Type().IsRegular() || !b.names(folder.rule.Source, name) {
			continue
		}
		if entry.Type() == fs.ModeSymlink {
			links = append(links, name)
			continue
		}
		inner, _ := folders.of(name)
		for _, entry := range inner {
			if entry.Type() == fs.ModeSymlink {
				links = append(links, path.Join(name, entry.Name()))
			}
		}
	}
	return links
}

// names reports whether a source has a rule that allows reading this very name.
func (b *binder) names(source int, name string) bool {
	matches := func(s glob.Step) bool {
		return path.Dir(s.Pattern) == glob.Escape(path.Dir(name)) &&
			glob.MatchName(path.Base(s.Pattern), path.Base(name))
	}
	return slices.ContainsFunc(b.trails, func(t trail) bool {
		return t.rule.Kind == FilesRead && t.rule.Source == source && slices.ContainsFunc(t.steps, matches)
	})
}
