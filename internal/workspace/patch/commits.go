package patch

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/git/scratch"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/internal/workspace/change"
)

// The commits of a few refs are listed, and of each the newest.
const maxListedRefs, maxListedCommits = 20, 50

// Ref is the change of a branch or the like. It is also a line of `diff --json`.
type Ref struct {
	Ref string `json:"ref"`
	// Repository is its git folder, from the workspace.
	Repository string `json:"repository"`
	// Change is added, modified or deleted. Old and New are an object's id, or "ref: " and a name.
	Change string `json:"change"`
	Old    string `json:"old,omitempty"`
	New    string `json:"new,omitempty"`
	// Made counts its commits that no ref had at the start, and Dropped those that it no longer has.
	Made    int      `json:"made"`
	Dropped int      `json:"dropped"`
	Commits []Commit `json:"commits,omitempty"`

	gitDir string
	isOwn  bool
}

// Commit is one that the sandbox has made or fetched.
type Commit struct {
	ID      string `json:"id"`
	Subject string `json:"subject"`
}

// refOf also takes the file of a branch in a repository that the sandbox has made.
func refOf(r *change.Record, list *change.List, s *change.Step) (Ref, bool) {
	ref := Ref{Change: "modified", Old: s.Before.Target, New: s.After.Target}
	top, branch, isBranch := strings.Cut(s.Path, "/.git/refs/heads/")
	switch {
	case s.IsRef():
		ref.gitDir, ref.Ref = list.RefOf(s)
	case isBranch && s.After.Kind == change.File && !s.Before.Exists():
		value, _ := r.Text(s.After, 1<<10) // what is no ref is left out
		ref.gitDir, ref.Ref = top+"/.git", "refs/heads/"+branch
		ref.New = change.RefFiles{ref.Ref: value}.Refs()[ref.Ref]
	}
	switch {
	case ref.Old == "":
		ref.Change = "added"
	case ref.New == "":
		ref.Change = "deleted"
	}
	ref.Repository, ref.Ref = text.UTF8(r.Shown(ref.gitDir)), text.UTF8(ref.Ref)
	ref.isOwn = ref.gitDir == r.GitDir || ref.gitDir == change.CommonDir(r.GitDir) || ref.Repository == ".git"
	return ref, ref.Old != ref.New && ref.gitDir != ""
}

// gitNote describes a step on one of git's files that a person should know of, or returns "".
func gitNote(r *change.Record, list *change.List, s *change.Step) string {
	name, folder := path.Base(s.Path), path.Dir(s.Path)
	top := r.GitFolderOf(s.Path)
	whole := list.Find(top)
	comesOrGoes := whole != nil && whole.Before.Kind != whole.After.Kind
	switch {
	case s.OnlyTouches() || s.IsRef() || comesOrGoes && s != whole:
	case s == whole && (s.Before.Kind == change.File || s.After.Kind == change.File):
		return "the file that leads git to a repository was " + fileOf(r, s).Change
	case comesOrGoes && !s.After.Exists():
		return "the repository was removed"
	case comesOrGoes:
		return "a new repository"
	case folder == top && slices.Contains([]string{"HEAD", "objects", "refs"}, name):
		return "removed or replaced"
	case s.After.Kind != change.Folder && s.Before.Kind != change.Folder && !routine().MatchString(s.Path[len(top):]):
		return fileOf(r, s).Change
	}
	return ""
}

// routine matches the files in a git folder that only follow from its commits and refs.
var routine = text.LazyRegexp(`/(objects|logs|refs|lfs|rr-cache)/|/worktrees/[^/]+/(HEAD|commondir)$|` +
	`/(index|packed-refs|sharedindex\.\w+|COMMIT_EDITMSG|AUTO_MERGE|(FETCH|ORIG)_HEAD|MERGE_RR|gc\.\w+|info/refs)$|` +
	`\.(sample|lock|ref)$`)

// noteSettings lists the lines that a file of git's settings has gained.
func (p *Patch) noteSettings(r *change.Record, s *change.Step) {
	const few = 20
	before, _ := r.Text(s.Before, maxSmall) // what cannot be read has been named all the same
	after, _ := r.Text(s.After, maxSmall)
	shown := 0
	for line := range strings.Lines(after) {
		if !strings.Contains(before, line) && shown < few {
			p.note("  %s", text.Clip(secret.Mask(strings.TrimSpace(line)), 200))
			shown++
		}
	}
}

func (p *Patch) readRefs(r *change.Record, list *change.List) {
	for _, s := range list.Steps {
		if !s.IsSandboxes() || !r.InGit(s.Path) {
			continue
		}
		if ref, is := refOf(r, list, s); is {
			p.Refs = append(p.Refs, ref)
		} else if note := gitNote(r, list, s); note != "" {
			p.note("%s: %s", r.Shown(s.Path), note)
			if path.Base(s.Path) == "config" {
				p.noteSettings(r, s)
			}
		}
	}
	listed := 0
	for i, ref := range p.Refs {
		if (ref.Ref == "HEAD" || strings.HasPrefix(ref.Ref, "refs/heads/")) && listed < maxListedRefs {
			listed++
			p.Refs[i].readCommits(r, list.Tips[change.CommonDir(ref.gitDir)])
		}
	}
}

// readCommits leaves out what git cannot read. The ref is still listed.
func (ref *Ref) readCommits(r *change.Record, tips []string) {
	if !change.IsID(ref.New) {
		return
	}
	git, err := r.Git(ref.gitDir)
	if err != nil {
		return
	}
	defer git.Remove()
	walk := func(from string, without []string, args ...string) string {
		in := strings.NewReader(strings.Join(append([]string{from}, without...), "\n^") + "\n")
		out, _ := git.Do(scratch.Call{Args: append(args, "--ignore-missing", "--stdin"), In: in})
		return strings.TrimSpace(out)
	}
	if walk(ref.New, nil, "rev-list", "-1") == "" { // an undo has removed it
		return
	}
	if change.IsID(ref.Old) {
		tips = append(slices.Clone(tips), ref.Old)
		ref.Dropped, _ = strconv.Atoi(walk(ref.Old, []string{ref.New}, "rev-list", "--count"))
	}
	ref.Made, _ = strconv.Atoi(walk(ref.New, tips, "rev-list", "--count"))
	log := walk(ref.New, tips, "log", "-z", "--format=%H %s", fmt.Sprint("-", maxListedCommits))
	for _, line := range scratch.Fields(log) {
		id, subject, _ := strings.Cut(line, " ")
		ref.Commits = append(ref.Commits, Commit{id, text.UTF8(text.Clip(subject, 200))})
	}
}

func shortRef(name string) string {
	for prefix, kind := range map[string]string{"refs/heads/": "branch ", "refs/tags/": "tag ", "refs/remotes/": ""} {
		if rest, has := strings.CutPrefix(name, prefix); has {
			return kind + rest
		}
	}
	return strings.TrimPrefix(name, "refs/")
}

func shortValue(value string) string {
	if name, leadsOn := change.Symbolic(value); leadsOn {
		return shortRef(name)
	}
	return value[:min(len(value), 10)]
}

// lines describes the ref, and then each of its commits.
func (ref *Ref) lines() []string {
	var words []string
	if ref.Change != "modified" {
		words = append(words, ref.Change)
	}
	if ref.Made > 0 {
		words = append(words, text.Count(uint64(ref.Made), "new commit", "new commits"))
	}
	if ref.Dropped > 0 {
		words = append(words, text.Count(uint64(ref.Dropped), "commit", "commits")+" dropped")
	}
	if ref.Made == 0 && ref.New != "" {
		words = append(words, "now at "+shortValue(ref.New))
	}
	if ref.Old != "" {
		words = append(words, "was at "+shortValue(ref.Old))
	}
	name := shortRef(ref.Ref)
	if !ref.isOwn {
		name += " of " + ref.Repository
	}
	lines := []string{name + ": " + strings.Join(words, ", ")}
	for _, c := range ref.Commits {
		lines = append(lines, "  "+shortValue(c.ID)+" "+c.Subject)
	}
	if more := ref.Made - len(ref.Commits); more > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more", more))
	}
	return lines
}

// gitSummary names the weightiest change to a repository, or returns "".
func gitSummary(r *change.Record, list *change.List) (summary string) {
	var refs []string
	for _, s := range list.Steps {
		switch {
		case !s.IsSandboxes() || !r.InGit(s.Path):
		case s.IsRef():
			_, name := list.RefOf(s)
			refs = append(refs, shortRef(name))
		case gitNote(r, list, s) == "":
		case !s.After.Exists() && summary == "":
			return r.Shown(s.Path) + " removed"
		case summary == "":
			summary = r.Shown(s.Path) + " changed"
		}
	}
	switch len(refs) {
	case 0:
		return summary
	case 1:
		return refs[0] + " changed"
	}
	return fmt.Sprintf("%d git refs changed", len(refs))
}
