package replay

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/git/config"
	"github.com/agentd/agentd/internal/git/history"
	"github.com/agentd/agentd/internal/git/hooks"
	"github.com/agentd/agentd/internal/git/remote"
	"github.com/agentd/agentd/internal/helper/guards"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/workspace/change"
	"github.com/agentd/agentd/policy"
)

// judge holds a draft to its policy once more. The sandbox's engine has judged each change, but in another tree: the
// workspace, or a second draft, may since have made a git folder around a harmless file.
type judge struct {
	*plan
	policy *policy.Policy
	// named is the policy without its guards.
	named     *policy.Policy
	histories map[string]*history.History
}

func newJudge(p *plan, rules *policy.Policy) *judge {
	return &judge{plan: p, policy: rules, named: rules.Judged(), histories: map[string]*history.History{}}
}

// judgeAll passes over what an earlier run has passed, since the files that it was judged against may have gone.
func (j *judge) judgeAll() {
	for _, m := range j.sortedMoves() {
		if j.resumed && m.step != nil && m.step.Judged {
			continue
		}
		err := j.judgeName(m)
		if err == nil && m.to.Exists() && !j.policy.AuditOnly && (m.step == nil || !m.step.OnlyTouches()) {
			err = j.judgeGuarded(m)
		}
		if err != nil {
			j.refuse(m.path, err.Error())
		}
	}
}

// notePassed is for a plan that is about to be carried out.
func (j *judge) notePassed() {
	for _, s := range j.steps {
		m := j.moves[s.Path]
		s.Judged = j.taken[s] && (m == nil || m.to == s.After) // what is merged or amended will be made anew
	}
}

func (j *judge) judgeName(m *move) error {
	var decisions []policy.Decision
	if m.now.Exists() && m.now.Kind != m.to.Kind {
		decisions = append(decisions, j.named.Remove(m.path, m.now.Kind.Type()))
	}
	if m.to.Exists() {
		decisions = append(decisions, j.named.Create(m.path, m.to.Kind.Type()))
	}
	for _, d := range decisions {
		// A change under one of these rules is in the draft only because a person approved it, perhaps for a while.
		wasApproved := d.Rule.Kind == policy.FilesAsk || d.Rule.Kind == policy.FilesNoDelete
		if !d.Allowed && !wasApproved {
			return fmt.Errorf("%s [%s]", d.Rule.Reason, d.Rule.Name)
		}
	}
	return nil
}

// folder is one of the workspace as some function sees it.
type folder struct {
	path string
	look func(string) change.Entry
}

func (f folder) Has(entry string) bool         { return f.look(path.Join(f.path, entry)).Exists() }
func (f folder) Path() (string, error)         { return f.path, nil }
func (f folder) Above() (guards.Folder, error) { return folder{path.Dir(f.path), f.look}, nil }

func (j *judge) purposeOf(name string, look func(string) change.Entry) (_ guards.Purpose, hook string) {
	switch g := j.policy.Guard(name); g.Guarded {
	case policy.Unguarded:
		return guards.Unguarded, ""
	case policy.Autoloaded:
		return guards.Autoloaded, ""
	default:
		n := guards.Name{GuardedFile: g, Path: name, Exists: j.now(name).Exists(), In: folder{path.Dir(name), look}}
		purpose, hook, _ := n.Purpose() // these folders never fail
		return purpose, hook
	}
}

func (j *judge) judgeGuarded(m *move) error {
	g := j.policy.Guard(m.path)
	purpose, hook := j.purposeOf(m.path, j.then)
	source := m.path
	if m.step != nil && m.step.From != "" {
		source = m.step.From
	}
	was, _ := j.purposeOf(source, j.now)
	isFolder, isLink := m.to.Kind == change.Folder, m.to.Kind == change.Symlink
	var err error
	switch {
	case purpose == guards.Ordinary:
		err = j.judgeNewGitFolder(m.path)
	case purpose == was && m.step != nil && m.step.Moved && g.OnTheWay == j.policy.Guard(source).OnTheWay:
	case purpose == guards.Unguarded && (!g.OnTheWay || !isLink), isFolder && purpose != guards.Forbidden:
	case purpose == guards.LinkProbe && (!isLink || m.to.Target == "testing"):
	case purpose == was:
		err = j.judgeContent(m, purpose, hook, j.now(source))
	default:
		err = j.judgeContent(m, purpose, hook, change.Entry{})
	}
	if err == nil {
		return nil
	}
	if err.Error() == "" {
		return fmt.Errorf("%s [%s]", g.Rule.Reason, g.Rule.Name)
	}
	return fmt.Errorf("%w [%s]", err, g.Rule.Name)
}

// judgeNewGitFolder judges the settings and hooks that lie in a folder already, if a name makes that a git folder.
func (j *judge) judgeNewGitFolder(name string) error {
	dir := path.Dir(name)
	completes := slices.Contains([]string{"objects", "refs"}, guards.BaseName(name))
	if !completes || guards.IsGitFolder(folder{dir, j.now}, dir) || !guards.IsGitFolder(folder{dir, j.then}, dir) {
		return nil
	}
	if j.then(dir+"/hooks").Kind == change.Symlink {
		return guards.Objection("It would make its folder a repository, whose hooks are a symlink.")
	}
	parts := []string{"config"}
	for _, hook := range hooks.Names {
		parts = append(parts, "hooks/"+hook)
	}
	for _, part := range parts {
		m := move{path: path.Join(dir, part), to: j.then(path.Join(dir, part))}
		purpose, hook := j.purposeOf(m.path, j.then)
		if !m.to.Exists() || m.to.Kind == change.Folder || j.moves[m.path] != nil || purpose < guards.Settings {
			continue
		}
		if asItIs := m.to; j.judgeContent(&m, purpose, hook, change.Entry{}) != nil || m.to != asItIs {
			return guards.Objection("It would make its folder a repository, in which git would heed " + part + ".")
		}
	}
	return nil
}

var pointers = []guards.Purpose{guards.DotGit, guards.CommonDir, guards.BackPointer, guards.Alternates}

// judgeContent may amend what a move writes. old is what has been judged, or is the user's own.
func (j *judge) judgeContent(m *move, purpose guards.Purpose, hook string, old change.Entry) error {
	wanted, err := j.Text(m.to, guards.MaxAutoloaded)
	if err != nil {
		return fmt.Errorf("its content cannot be judged: %w", err)
	}
	isFile := m.to.Kind == change.File
	if isFile && old.Kind == change.File && j.SameContent(old, m.to) {
		return nil
	}
	allowed, err := wanted, error(guards.Objection(""))
	switch {
	case !isFile:
	case purpose == guards.Settings:
		allowed, err = j.judgeSettings(m.path, old, wanted)
	case purpose == guards.Hook && j.isKnownHook(hook, wanted),
		purpose == guards.Autoloaded && hooks.IsLFS(path.Base(m.path), wanted):
		err = nil
	case slices.Contains(pointers, purpose):
		allowed, err = guards.Judge{Policy: j.policy}.Pointer(m.path, purpose, wanted)
	}
	if err != nil && !j.policy.Guard(m.path).InGit && j.wasCommitted(m.path, m.to, wanted) {
		return nil
	}
	if err == nil && allowed != wanted {
		m.to = change.TextFile(allowed, m.to.Mode)
	}
	return err
}

func (j *judge) judgeSettings(name string, old change.Entry, wanted string) (string, error) {
	before, err := j.Text(old, config.MaxSize)
	if err != nil {
		return "", err
	}
	settings := config.Judge{
		MayReach: func(a remote.Address) error { return guards.Judge{Policy: j.policy}.MayReach(a, path.Dir(name)) },
	}
	if guards.BaseName(name) == "config" {
		settings.Remotes = &config.Remotes{}
	}
	return settings.Change(before, wanted)
}

func (j *judge) isKnownHook(name, text string) bool {
	return hooks.IsLFS(name, text) || slices.ContainsFunc(j.policy.Templates, func(templates string) bool {
		file := glob.Resolve(path.Join(templates, "hooks", name))
		template, err := os.ReadFile(file)
		return err == nil && string(template) == text && !j.named.File(policy.Write, file).Allowed
	})
}

// wasCommitted reports whether the real workspace's history has this content at the path, or at its end: it may lie in
// a clone or a worktree. The draft's own commits are not there yet.
func (j *judge) wasCommitted(name string, e change.Entry, text string) bool {
	mode := guards.ModeOf(e.Mode)
	if e.Kind == change.Symlink {
		mode = history.Symlink
	}
	versions := guards.VersionsOf(name, mode, text)
	wanted := func(v history.Version) bool { return slices.Contains(versions, v) }
	for top := path.Dir(name); top != "/" && (e.Kind == change.File || e.Kind == change.Symlink); top = path.Dir(top) {
		if !j.then(top + "/.git").Exists() {
			continue
		}
		for _, gitDir := range []string{history.GitDirOf(top), change.CommonDir(j.GitDir)} {
			if path.IsAbs(gitDir) && j.historyOf(gitDir).Has(strings.TrimPrefix(name, top+"/"), wanted) {
				return true
			}
		}
		return false
	}
	return false
}

func (j *judge) historyOf(gitDir string) *history.History {
	if j.histories[gitDir] == nil {
		j.histories[gitDir] = history.Open(gitDir, time.Now().Add(time.Second))
	}
	return j.histories[gitDir]
}
