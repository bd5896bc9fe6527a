package config

import (
	"slices"
	"strings"
)

// A key is listed here only if git-config(1), or git-lfs-config(5), shows that no value of it names a program, a file
// or another folder. A * stands for a subsection.

// harmlessKeys may have any value.
var harmlessKeys = strings.Fields(`
	author.email author.name committer.email committer.name user.email user.name user.useconfigonly

	core.abbrev core.autocrlf core.bare core.bigfilethreshold core.checkstat core.commentchar core.commitgraph
	core.compression core.eol core.filemode core.ignorecase core.logallrefupdates core.multipackindex
	core.precomposeunicode core.preloadindex core.quotepath core.repositoryformatversion core.safecrlf
	core.sparsecheckout core.sparsecheckoutcone core.splitindex core.symlinks core.trustctime core.untrackedcache
	core.whitespace
	extensions.objectformat extensions.relativeworktrees extensions.worktreeconfig
	feature.manyfiles index.sparse index.threads index.version init.defaultbranch

	branch.autosetupmerge branch.autosetuprebase branch.sort branch.*.description branch.*.merge branch.*.rebase
	checkout.defaultremote checkout.guess
	remote.*.fetch remote.*.followremotehead remote.*.prune remote.*.skipdefaultupdate
	remote.*.skipfetchall remote.*.tagopt
	fetch.parallel fetch.prune fetch.recursesubmodules fetch.writecommitgraph pull.ff pull.rebase
	push.autosetupremote push.default push.followtags
	submodule.active submodule.fetchjobs submodule.recurse submodule.*.active submodule.*.branch
	submodule.*.fetchrecursesubmodules submodule.*.ignore

	apply.whitespace blame.date color.branch color.diff color.status color.ui commit.cleanup commit.gpgsign
	commit.verbose diff.algorithm diff.colormoved diff.context diff.mnemonicprefix diff.noprefix diff.renamelimit
	diff.renames grep.linenumber grep.patterntype i18n.commitencoding i18n.logoutputencoding log.abbrevcommit log.date
	log.decorate log.excludedecoration log.follow merge.autostash merge.conflictstyle merge.ff merge.log
	merge.renamelimit merge.renames merge.renormalize rebase.autosquash rebase.autostash rebase.updaterefs
	rerere.autoupdate rerere.enabled status.branch status.short status.showuntrackedfiles status.submodulesummary
	tag.gpgsign tag.sort worktree.guessremote

	gc.auto gc.autodetach http.postbuffer maintenance.auto pack.threads pack.windowmemory protocol.version

	lfs.concurrenttransfers lfs.fetchexclude lfs.fetchinclude lfs.locksverify lfs.repositoryformatversion
	lfs.*.access lfs.*.locksverify`)

// notesOfTools are for gh, editors and Git for Windows. git here does not read them.
var notesOfTools = strings.Fields(`core.longpaths
	branch.*.gh-merge-base branch.*.vscode-merge-base remote.*.gh-resolved`)

// harmlessValues has the keys that name a program or a folder with any other value.
var harmlessValues = map[string][]string{
	"core.fsmonitor":        {"false"},
	"extensions.refstorage": {"files", "reftable"},
	"submodule.*.update":    {"checkout", "merge", "none", "rebase"},
}

// lfsFilter is what `git lfs install --local` sets.
var lfsFilter = map[string][]string{
	"clean":    {"git-lfs clean -- %f"},
	"smudge":   {"git-lfs smudge -- %f", "git-lfs smudge --skip -- %f"},
	"process":  {"git-lfs filter-process", "git-lfs filter-process --skip"},
	"required": {"true"},
}

// These are harmless in some places only; see remotes.go.
var (
	// addressKeys hold an address, and nameKeys one or the name of a remote.
	addressKeys = strings.Fields(`remote.*.url remote.*.pushurl submodule.*.url`)
	nameKeys    = strings.Fields(`branch.*.remote branch.*.pushremote remote.pushdefault`)
	// pushKeys can have the user's next push overwrite or delete what a remote holds.
	pushKeys = strings.Fields(`remote.*.mirror remote.*.push`)
	// Either of promisorKeys makes a remote that of a partial clone.
	promisorKeys = strings.Fields(`remote.*.partialclonefilter remote.*.promisor`)
)

const workTreeKey = "core.worktree"

// isHarmless reports whether a setting may be added anywhere.
func (s setting) isHarmless() bool {
	key := s.key()
	switch {
	case key == "advice."+s.name:
		return true
	case s.section == "filter" && s.subsection == `"lfs"`:
		return slices.Contains(lfsFilter[s.name], s.value)
	}
	return slices.Contains(harmlessKeys, key) || slices.Contains(notesOfTools, key) ||
		slices.Contains(harmlessValues[key], s.value)
}

// followsItsSection reports whether git moves or drops the setting along with its branch or its remote.
func (s setting) followsItsSection() bool {
	return s.subsection != "" && (s.section == "branch" || s.section == "remote")
}

// isFixed reports whether a setting can be neither added nor removed.
func (s setting) isFixed() bool {
	key := s.key()
	return !s.isHarmless() && !s.followsItsSection() && key != workTreeKey && !slices.Contains(addressKeys, key) &&
		!slices.Contains(nameKeys, key)
}
