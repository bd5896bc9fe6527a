package replay

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/git/scratch"
	"github.com/agentd/agentd/internal/workspace/change"
)

const maxIndex = 1 << 30

// staged has, for each path of an index, its lines as `git ls-files --stage -z` prints them.
type staged map[string]string

// planIndex is for an index that has been rewritten on both sides, as any `git status` does. It takes the sandbox's
// change to each path that is still staged as it was.
func (r *repository) planIndex(s *change.Step, now change.Entry) {
	if r.git() == nil {
		return
	}
	from, to := r.ends(s)
	ours, oursErr := r.readIndex("ours", now)
	theirs, theirsErr := r.readIndex("theirs", *to)
	base, err := r.readBase(s, *from)
	if errors.Join(oursErr, theirsErr, err) != nil || to.Kind != change.File && !maps.Equal(ours, base) {
		r.planReplacement(s, now)
		return
	}
	if to.Kind != change.File {
		r.add(s, *to)
		return
	}
	paths := slices.Concat(slices.Collect(maps.Keys(base)), slices.Collect(maps.Keys(theirs)))
	slices.Sort(paths)
	isSandboxes := r.stagedBySandbox(s)
	var updates strings.Builder
	for _, name := range slices.Compact(paths) {
		if theirs[name] == base[name] || ours[name] != base[name] || !isSandboxes(name) {
			continue
		}
		if id := strings.Fields(ours[name]); len(id) > 1 { // mode 0 removes all of its stages
			fmt.Fprintf(&updates, "0 %s\t%s\x00", id[1], name)
		}
		updates.WriteString(theirs[name])
	}
	if updates.Len() == 0 {
		return
	}
	_, err = r.scratch.Do(scratch.Call{
		Args: []string{"update-index", "--no-split-index", "--add", "--replace", "-z", "--index-info"},
		In:   strings.NewReader(updates.String()), Index: r.scratch.File("ours"),
	})
	r.fail(err)
	merged, err := os.ReadFile(r.scratch.File("ours"))
	r.fail(err)
	r.addAt(s.Path, change.TextFile(string(merged), to.Mode), refs)
}

// readBase falls back on the commit that a draft began with, if the index has not stayed as it was then.
func (r *repository) readBase(s *change.Step, from change.Entry) (staged, error) {
	head, known := r.list.Heads[r.dir]
	switch {
	case r.Kind != api.Draft || s.By == change.Sandbox && from.Content.Path == "":
		return r.readIndex("base", from)
	case !known:
		return nil, change.ErrGone
	case head == "":
		return staged{}, nil
	}
	read := scratch.Call{Args: []string{"read-tree", head}, Index: r.scratch.File("base")}
	if _, err := r.scratch.Do(read); err != nil {
		return nil, err
	}
	return r.listIndex("base")
}

func (r *repository) readIndex(name string, e change.Entry) (staged, error) {
	if !e.Exists() {
		return staged{}, nil
	}
	content, err := r.Text(e, maxIndex)
	if err == nil {
		err = os.WriteFile(r.scratch.File(name), []byte(content), 0o600)
	}
	if err != nil {
		return nil, err
	}
	return r.listIndex(name)
}

func (r *repository) listIndex(name string) (staged, error) {
	out, err := r.scratch.Do(scratch.Call{Args: []string{"ls-files", "--stage", "-z"}, Index: r.scratch.File(name)})
	lines := staged{}
	for _, line := range scratch.Fields(out) {
		_, file, _ := strings.Cut(line, "\t")
		lines[file] += line + "\x00"
	}
	return lines, err
}

// stagedBySandbox returns a test for the paths of an index. Where both sides wrote that before a checkpoint's end, a
// path is the sandbox's if the user has left its file alone, and the sandbox has changed that or has moved a branch.
func (r *repository) stagedBySandbox(index *change.Step) func(name string) bool {
	if r.Kind == api.Draft || index.By == change.Sandbox {
		return func(string) bool { return true }
	}
	movedBranch := slices.ContainsFunc(r.list.From(r.common().dir+"/"), func(s *change.Step) bool {
		return s.IsRef() && s.IsSandboxes() && !strings.Contains(s.Path, "/refs/remotes/")
	})
	top := path.Dir(r.dir)
	if r.dir == r.GitDir {
		top = r.Top
	}
	return func(name string) bool {
		if s := r.list.Find(path.Join(top, name)); s != nil {
			return s.IsSandboxes()
		}
		return movedBranch
	}
}
