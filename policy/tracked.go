package policy

import (
	"fmt"
	"path"
	"slices"

	"github.com/agentd/agentd/internal/git/index"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
)

// TrackedWarnings tells of the files that git tracks and the policy denies. git fails on those as soon as it has to
// look inside, and its history holds them anyway. Call it as you would [Rules.Bind].
func (p *Policy) TrackedWarnings(site Site) []string {
	isUsers := func(rule Rule) bool { return rule.Kind == FilesDeny && !p.Sources[rule.Source].Builtin }
	if len(p.Repositories) == 0 || !slices.ContainsFunc(p.List, isUsers) {
		return nil
	}
	top := newTopFinder(site, glob.Links{}).topOf(glob.Resolve(site.Workspace))
	if top == "" || p.Throughout(Read, top) {
		return nil
	}
	var first string
	var rule *Rule
	var count uint64
	for name := range index.CheckedOut(path.Join(p.Repositories[0], "index")) {
		d := p.File(Read, path.Join(top, name))
		if d.Allowed || d.Unlisted() {
			continue
		}
		if count == 0 {
			first, rule = path.Join(top, name), d.Rule
		}
		count++
	}
	if count == 0 {
		return nil
	}
	files := first
	if count > 1 {
		files += " and " + text.Count(count-1, "other file", "other files")
	}
	return []string{fmt.Sprintf("%s denies %s, which git tracks: the sandbox can read what was committed, and git "+
		"add -A, git stash and builds may fail there; if it is a secret, run git rm --cached for it outside and "+
		"ignore it, and if not, add it to files.except", rule.Name, files)}
}
