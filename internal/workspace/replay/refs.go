package replay

import (
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/git/scratch"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/workspace/change"
)

const (
	branches = "refs/heads/"
	stash    = "refs/stash"
)

// current returns the refs as they are now.
func (r *repository) current() change.Refs {
	if r.refs == nil {
		var err error
		r.refFiles, err = r.ReadRefFiles(r.dir)
		r.fail(err)
		r.refs = r.refFiles.Refs()
	}
	return r.refs
}

// common returns the repository that has the branches, or r if that is gone.
func (r *repository) common() *repository {
	if repo := r.repositoryAt(change.CommonDir(r.dir)); repo != nil {
		return repo
	}
	return r
}

func (r *repository) planRef(s *change.Step, name string) {
	now := r.current().Entry(name)
	from, to := r.ends(s)
	switch {
	case now == *to, name == stash && r.mergedStashes:
	case r.Kind == api.Draft && name == "HEAD":
		r.applyHead(s, now)
	case r.Kind == api.Draft && now != *from:
		r.mergeRef(name, from.Target, now.Target, to.Target)
	case r.Kind == api.Draft, r.objection(s, now) == "":
		r.newRefs[name] = to.Target
	case strings.HasPrefix(name, "refs/remotes/"): // it says what the remote has
	case r.Force:
		r.newRefs[name] = to.Target
		*from, s.By = now, change.Sandbox
	default:
		r.conflict(s.Path, r.objection(s, now))
	}
}

// applyHead switches branches only if the user is still on the commit that the draft began with.
func (r *repository) applyHead(s *change.Step, now change.Entry) {
	head := change.Head(r.current(), r.common().current())
	movedOn := head != r.list.Heads[r.dir]
	if branch, is := change.Symbolic(now.Target); is && movedOn {
		own := r.list.Find(path.Join(r.common().dir, branch))
		movedOn = own == nil || own.After.Target != head
	}
	switch {
	case !s.After.Exists():
	case now == s.Before && !movedOn:
		r.newRefs["HEAD"] = s.After.Target
	case change.IsID(s.After.Target):
		r.common().setAside("HEAD", s.After.Target)
	}
}

func shortName(ref string) string { return strings.TrimPrefix(ref, branches) }

func (r *repository) note(format string, args ...any) {
	sentence := fmt.Sprintf(format, args...)
	if r.common().dir != change.CommonDir(r.GitDir) {
		sentence = "in " + r.Shown(r.dir) + ", " + sentence
	}
	r.Notes = append(r.Notes, sentence)
	r.gitNotes[sentence] = true
}

// mergeRef is for one that has moved on both sides. No commit of either is lost.
func (r *repository) mergeRef(name, base, ours, theirs string) {
	_, oursLeadsOn := change.Symbolic(ours)
	_, theirsLeadsOn := change.Symbolic(theirs)
	git := r.git()
	switch {
	case git == nil, oursLeadsOn, theirsLeadsOn:
	case theirs == "":
		r.note("the draft had deleted %s, which stays since it has moved outside", shortName(name))
	case ours == "":
		r.newRefs[name] = theirs
	case base != "" && git.IsAncestor(theirs, base):
		r.setAside(name, theirs)
	case git.IsAncestor(theirs, ours): // an earlier run has merged them
		r.logInstead(name, "")
	case git.IsAncestor(ours, theirs) && (base == "" || git.IsAncestor(base, ours)):
		r.newRefs[name] = theirs
	case strings.HasPrefix(name, "refs/remotes/"):
	case !strings.HasPrefix(name, branches) || !r.mergeCommits(name, base, ours, theirs):
		r.setAside(name, theirs)
	}
}

// setAside gives the draft's value a ref of its own.
func (r *repository) setAside(name, value string) {
	aside := branches + "agentd/" + r.ID + "/" + shortName(name)
	if tag, isTag := strings.CutPrefix(name, "refs/tags/"); isTag {
		aside = "refs/tags/agentd/" + r.ID + "/" + tag
	}
	if r.current()[aside] != value {
		r.newRefs[aside] = value
	}
	r.logInstead(name, "")
	r.note("%s is in use or has moved outside, so the draft's commits are at %s", shortName(name), shortName(aside))
}

// mergeCommits reports whether it has merged two lines of commits. It does so only if both grew from the base, and no
// file has changed in both. The result then has just what the workspace's files will.
func (r *repository) mergeCommits(name, base, ours, theirs string) bool {
	git := r.git()
	if _, leadsOn := change.Symbolic(base); leadsOn || !git.IsAncestor(base, ours) || !git.IsAncestor(base, theirs) {
		return false
	}
	index := git.File("merge-" + theirs + ours)
	merge := []string{"read-tree", "-i", "-m", "--aggressive", base, ours, theirs}
	_, err := git.Do(scratch.Call{Args: merge, Index: index})
	if err != nil {
		return false
	}
	tree, treeErr := git.Do(scratch.Call{Args: []string{"write-tree", "--missing-ok"}, Index: index})
	committer, err := git.Run("log", "-1", "--format=%cn%n%ce", theirs)
	if treeErr != nil || err != nil {
		return false
	}
	who, address, _ := strings.Cut(strings.TrimSpace(committer), "\n")
	merged, err := git.Do(scratch.Call{Args: []string{
		"-c", "user.name=" + who, "-c", "user.email=" + address,
		"commit-tree", "-p", ours, "-p", theirs, "-m", "Merge draft " + r.Label(), strings.TrimSpace(tree),
	}})
	if err != nil {
		return false
	}
	r.newRefs[name] = strings.TrimSpace(merged)
	r.addScratchObjects()
	r.logInstead(name, fmt.Sprintf("%s %s %s <%s> %d +0000\tmerge: draft %s\n", ours, r.newRefs[name], who, address,
		time.Now().Unix(), r.Label()))
	r.note("%s had new commits on both sides, which a merge commit now joins", shortName(name))
	return true
}

// logInstead keeps the draft's lines out of a ref's reflog, where @{1} must stay the user's last commit. It adds this
// line, if there is one.
func (r *repository) logInstead(name, line string) {
	logs := []string{path.Join(r.dir, "logs", name)}
	if own := r.repositoryAt(r.GitDir); own != nil && own.common() == r && own.current()["HEAD"] == "ref: "+name {
		logs = append(logs, path.Join(own.dir, "logs/HEAD"))
	}
	for _, file := range logs {
		r.ownLogs[file] = line
	}
}

func (r *repository) planOwnLogs() {
	for file, line := range r.ownLogs {
		delete(r.moves, file)
		now := r.now(file)
		text, err := r.Text(now, change.MaxRefFile)
		if err == nil && line != "" && now.Kind == change.File {
			r.addAt(file, change.TextFile(text+line, now.Mode), files)
		}
	}
}

func (r *repository) addScratchObjects() {
	loose, _ := filepath.Glob(glob.Escape(r.scratch.File("objects")) + "/??/*") // the pattern is sound
	for _, file := range loose {
		name := path.Join(r.dir, "objects", path.Base(path.Dir(file)), path.Base(file))
		if !r.then(name).Exists() {
			content, err := os.ReadFile(file)
			r.fail(err)
			r.addAt(name, change.TextFile(string(content), 0o444), first)
		}
	}
}

// planRefFiles turns the new values into moves. Each gets a file of its own, which git prefers to a packed one.
func (r *repository) planRefFiles() {
	if len(r.newRefs) == 0 {
		return
	}
	mode := r.now(r.dir + "/HEAD").Mode
	for _, name := range slices.Sorted(maps.Keys(r.newRefs)) {
		file := path.Join(r.dir, name)
		r.checkAsRead(name)
		switch value := r.newRefs[name]; {
		case value != "":
			r.removeEmptyFolders(file)
			r.addAt(file, change.TextFile(value+"\n", mode), refs)
		case r.now(file).Kind == change.File:
			r.addAt(file, change.Entry{}, files)
		}
	}
	r.checkAsRead(change.PackedRefs)
	if packed := r.withoutDeleted(); packed != r.refFiles[change.PackedRefs] {
		r.addAt(path.Join(r.dir, change.PackedRefs), change.TextFile(packed, mode), first)
	}
}

// checkAsRead fails if a file of refs is no longer the one that the plan was made from.
func (r *repository) checkAsRead(name string) {
	file := path.Join(r.dir, name)
	if text, err := r.Text(r.now(file), change.MaxRefFile); err != nil || text != r.refFiles[name] {
		r.fail(fmt.Errorf("%s has just been changed; try again", file))
	}
}

// removeEmptyFolders is for a branch that takes the name of a folder of former ones.
func (r *repository) removeEmptyFolders(folder string) {
	names, _ := r.Names(folder) // it is usually none
	for _, name := range names {
		if inner := path.Join(folder, name); r.now(inner).Kind == change.Folder {
			r.removeEmptyFolders(inner)
			r.addAt(inner, change.Entry{}, files)
		}
	}
}

// withoutDeleted returns the text of packed-refs without the refs that are to go, and the lines that peel those.
func (r *repository) withoutDeleted() string {
	var kept strings.Builder
	drops := false
	for line := range strings.Lines(r.refFiles[change.PackedRefs]) {
		if !strings.HasPrefix(line, "^") {
			_, name, _ := strings.Cut(strings.TrimSpace(line), " ")
			value, changes := r.newRefs[name]
			drops = changes && value == ""
		}
		if !drops {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
