package policy

import (
	"os"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
)

// A built-in profile's cache is an agent's state folder if that profile allows writing something in it. Those
// allowances name the plain data, which alone is real. One that ends in a slash is a folder, and is made if need be.

// Binding makes these where a state folder has no cover. filesData lifts filesState, and no other restriction.
const (
	filesState Kind = "files.state"
	filesData  Kind = "files.data"
)

// claudeState is the entry that protects the file in which Claude Code keeps the user's choices.
const claudeState = "~/.claude.json*"

const stateReason = "The agent would later load this outside, and without a view no layer can take the change."

// stateFolders returns the cache rules, not yet bound, that are for state folders.
func (r *Rules) stateFolders() (folders []Rule) {
	for _, cache := range r.List {
		holds := func(rule Rule) bool { return rule.Kind == FilesWrite && isPartOf(rule, cache) }
		if cache.Kind == FilesCache && r.Sources[cache.Source].Builtin && slices.ContainsFunc(r.List, holds) {
			folders = append(folders, cache)
		}
	}
	return folders
}

func isPartOf(rule, folder Rule) bool {
	return rule.Source == folder.Source && glob.Within(rule.Entry, folder.Entry)
}

// isState reports whether a rule is a profile's for a state folder, or for something in one.
func (b *binder) isState(rule Rule) bool {
	return slices.ContainsFunc(b.states, func(folder Rule) bool { return isPartOf(rule, folder) })
}

// isPlainData reports whether the host's own file or folder is to be put in a state folder.
func (b *binder) isPlainData(rule Rule) bool {
	if rule.Kind != FilesWrite || !b.isState(rule) {
		return false
	}
	if b.inForce != nil {
		return b.inForce.lists(FilesWrite, rule.Pattern)
	}
	_, err := os.Lstat(rule.literal())
	return err == nil || strings.HasSuffix(rule.Entry, "/")
}

// bindState returns the rules that stand for a state folder's cache rule.
func (b *binder) bindState(rule Rule, folder string, bound []Rule) []Rule {
	namesIt := func(other Rule) bool { return other.Kind == FilesWrite && other.Pattern == rule.Pattern }
	covered := b.site.View == ViewOwn && !slices.ContainsFunc(bound, namesIt) && b.canCover(rule, folder) == nil
	if b.inForce != nil {
		covered = b.inForce.lists(rule.Kind, rule.Pattern)
	}
	if covered {
		return []Rule{rule}
	}
	return b.shareState(rule, bound)
}

// shareState returns the rules for a state folder that has no cover. They take away every change that no allowance
// inside the folder gives, even where the user allows writing the folder itself, or one above it.
func (b *binder) shareState(folder Rule, bound []Rule) []Rule {
	state := folder
	state.Kind, state.Quiet = filesState, true
	state.Reason = stateReason
	// Gemini CLI keeps checkpoints in repositories of its own, in folders that it must be able to make.
	checkpoints := state
	checkpoints.Kind, checkpoints.Pattern = FilesProtect, folder.Pattern+"/history/*/.git*"
	rules := []Rule{state, checkpoints}
	for _, rule := range bound {
		if rule.Kind == FilesWrite && inside(rule, folder) && rule.Pattern != folder.Pattern {
			state.Kind, state.Pattern = filesData, rule.Pattern
			rules = append(rules, state)
		}
	}
	return rules
}

// IsStateFile reports whether a rule of an agent's profile is for a file in its state folder, and not for a folder.
func (r *Rules) IsStateFile(rule Rule) bool {
	source := r.Sources[rule.Source]
	return source.Builtin && strings.HasPrefix(rule.Entry, "~/."+source.Name+"/") && !strings.HasSuffix(rule.Entry, "/")
}
