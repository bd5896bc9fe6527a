package replay

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/git/scratch"
	"github.com/agentd/agentd/internal/workspace/change"
)

// These checks come once all steps are planned. They keep the new refs from what git itself would refuse.

// unfinished names the files by which git notes an operation that waits for the user.
var unfinished = map[string]string{
	"rebase-merge": "a rebase", "rebase-apply": "a rebase", "MERGE_HEAD": "a merge", "BISECT_LOG": "a bisection",
	"CHERRY_PICK_HEAD": "a cherry-pick", "REVERT_HEAD": "a revert", "index.lock": "a command",
}

// checkIdle stops at an operation that the user has begun since the start.
func (r *repository) checkIdle() {
	if r.Force || len(r.newRefs) == 0 && r.moves[r.dir+"/index"] == nil {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(unfinished)) {
		file := path.Join(r.dir, name)
		s := r.list.Find(file)
		if r.now(file).Exists() && (s == nil || !s.IsSandboxes()) && r.BornSince(file, r.list.Started) {
			r.conflict(file, "you have "+unfinished[name]+" of git's under way; finish or abort that first")
		}
	}
}

// checkBranches is for the repository that has the branches.
func (r *repository) checkBranches() {
	for _, name := range slices.Sorted(maps.Keys(r.newRefs)) {
		value, holder := r.newRefs[name], r.newHolderOf(name)
		switch {
		case r.Kind == api.Draft && value != "" && (r.clashes(name) || holder != "" && holder != r.GitDir):
			delete(r.newRefs, name)
			r.setAside(name, value)
		case holder != "" && (value == "" || r.Kind != api.Draft) && !r.Force:
			r.conflict(path.Join(r.dir, name), "you have checked that branch out since; switch to another first")
		}
	}
}

// checkSwitch keeps HEAD from a branch that another worktree has taken, or that will not be where a draft left it.
// The files and the index would not fit that branch, so the next commit would take back the user's own.
func (r *repository) checkSwitch() {
	branch, switches := change.Symbolic(r.newRefs["HEAD"])
	if !switches {
		return
	}
	common := r.common()
	isTaken := common.newHolderOf(branch) != ""
	switch {
	case r.Kind == api.Draft && (isTaken || common.valueThen(branch) != r.list.LastHeads[r.dir]):
		delete(r.newRefs, "HEAD")
		r.ownLogs[r.dir+"/logs/HEAD"] = ""
		if own, onBranch := change.Symbolic(r.current()["HEAD"]); onBranch && common.valueThen(own) == "" {
			delete(common.newRefs, own)
			common.logInstead(own, "")
		}
	case isTaken && !r.Force:
		r.conflict(r.dir+"/HEAD", "it is to be on "+shortName(branch)+", which you now have in another worktree")
	}
}

// valueThen returns what a ref will hold after the moves.
func (r *repository) valueThen(name string) string {
	if value, changes := r.newRefs[name]; changes {
		return value
	}
	return r.current()[name]
}

// clashes reports whether a ref cannot be made because of another, as a and a/b cannot both be there.
func (r *repository) clashes(name string) bool {
	for other := range r.current() {
		if r.valueThen(other) != "" && (strings.HasPrefix(other, name+"/") || strings.HasPrefix(name, other+"/")) {
			return true
		}
	}
	return false
}

// newHolderOf returns the git folder of a worktree that the user has switched to a branch, or "".
func (r *repository) newHolderOf(branch string) string {
	if !strings.HasPrefix(branch, branches) {
		return ""
	}
	dirs := []string{r.dir}
	worktrees, _ := r.Names(r.dir + "/worktrees") // most have none
	for _, name := range worktrees {
		dirs = append(dirs, path.Join(r.dir, "worktrees", name))
	}
	for _, dir := range dirs {
		s := r.list.Find(dir + "/HEAD")
		isOwn := s != nil && s.IsSandboxes()
		expected := r.list.HeadValues[dir]
		if isOwn {
			from, _ := r.ends(s)
			expected = from.Target
		}
		text, _ := r.Text(r.now(dir+"/HEAD"), change.MaxRefFile) // one that cannot be read holds nothing
		head := strings.TrimSpace(text)
		isPlanned := isOwn && (!s.IsRef() || r.resumed) // the worktree comes or goes, or has been switched already
		if head == "ref: "+branch && head != expected && !isPlanned {
			return dir
		}
	}
	return ""
}

// noteOtherBranch tells the user if the draft worked on another branch than the one that they will be on.
func (r *repository) noteOtherBranch() {
	drafts := r.list.HeadValues[r.dir]
	if s := r.list.Find(r.dir + "/HEAD"); s != nil {
		drafts = s.After.Target
	}
	branch, onBranch := change.Symbolic(drafts)
	_, switches := r.newRefs["HEAD"]
	moves := r.common().newRefs[branch] != ""
	if onBranch && !switches && r.current()["HEAD"] != drafts && (moves || r.taken[r.list.Find(r.dir+"/HEAD")]) {
		r.note("the draft worked on %s; you stay on your branch, where its changes "+
			"show as uncommitted", shortName(branch))
	}
}

// checkConnected is for a draft that built on objects which have been pruned outside since.
func (r *repository) checkConnected() {
	var ids strings.Builder
	for prefix, refs := range map[string]change.Refs{"": r.newRefs, "^": r.common().current()} {
		for _, value := range refs {
			if change.IsID(value) {
				fmt.Fprintln(&ids, prefix+value)
			}
		}
	}
	git := r.git()
	if layer, _ := r.Look(r.Layers[0]); git == nil || !layer.Exists() { // git cannot see a copy of the layer's objects
		return
	}
	args := []string{"rev-list", "--quiet", "--stdin"}
	packs, _ := r.Names(r.common().dir + "/objects/pack")
	if !slices.ContainsFunc(packs, isPromisor) { // a partial clone lacks some
		args = append(args, "--objects")
	}
	if _, err := git.Do(scratch.Call{Args: args, In: strings.NewReader(ids.String())}); err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		r.conflict(r.dir, "the draft's commits need an object that is gone, so fetch that again: "+cause)
	}
}

func isPromisor(name string) bool { return path.Ext(name) == ".promisor" }
