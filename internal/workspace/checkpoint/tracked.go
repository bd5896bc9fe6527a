package checkpoint

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/agentd/agentd/internal/git/history"
	"github.com/agentd/agentd/internal/git/scratch"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/workspace/change"
)

// maxPathspecs is how many folders git is asked about by name. For more, it lists all that it tracks.
const maxPathspecs = 200

// scanTracked adds the files that git tracks in the ignored folders. It returns a warning for each repository that
// would not say which those are.
func (s *scanner) scanTracked() (warnings []string, _ error) {
	byTop := map[string][]string{}
	s.found.each(func(folder string, it *item) {
		if it.Entry.Kind != change.LeftOut {
			return
		}
		if top := s.topOf(folder); top != "" && s.found.ignores(s.Record, path.Join(folder, it.Name)) {
			byTop[top] = append(byTop[top], path.Join(folder, it.Name))
		}
	})
	var covered []string
	for top, folders := range byTop {
		files, err := s.trackedIn(top, folders)
		if err != nil {
			const warning = "the checkpoint lacks any file that %s tracks in an ignored folder: %v"
			warnings = append(warnings, fmt.Sprintf(warning, top, err))
		}
		covered = append(covered, s.found.noteTracked(folders, files)...)
	}
	for folder, names := range s.found.Tracked {
		slices.Sort(names)
		s.found.Tracked[folder] = slices.Compact(names)
	}
	for _, folder := range covered {
		above := s.found.Folders[path.Dir(folder)]
		above.Items = slices.DeleteFunc(above.Items, func(it item) bool { return it.Name == path.Base(folder) })
	}
	return warnings, s.scan(covered...)
}

func (s *scanner) topOf(folder string) string {
	for ; folder != "/"; folder = path.Dir(folder) {
		if s.found.Ignores[folder].IsTop {
			return folder
		}
	}
	return ""
}

// trackedIn returns the files that a repository tracks in some of its folders, and perhaps others.
func (s *scanner) trackedIn(top string, folders []string) (files []string, _ error) {
	gitDir := history.GitDirOf(top)
	if top == s.Top {
		gitDir = cmp.Or(s.GitDir, gitDir)
	}
	if gitDir == "" {
		return nil, nil
	}
	index := path.Join(glob.Resolve(gitDir), "index")
	if e, err := s.Look(index); e.Kind != change.File {
		return nil, err
	}
	git, err := s.Git(path.Dir(index))
	if err != nil {
		return nil, err
	}
	defer git.Remove()
	args := []string{"ls-files", "-z", "--"}
	for _, folder := range folders {
		if len(folders) <= maxPathspecs {
			args = append(args, folder[len(top)+1:])
		}
	}
	out, err := git.Do(scratch.Call{Args: args, Index: index})
	for _, name := range scratch.Fields(out) {
		if file := path.Join(top, name); glob.Within(file, top) {
			files = append(files, file)
		}
	}
	return files, err
}

// noteTracked notes the ways from ignored folders to files, and returns the folders that hold any.
func (m *manifest) noteTracked(folders, files []string) (holding []string) {
	slices.Sort(files)
	for _, folder := range folders {
		first, _ := slices.BinarySearch(files, folder+"/")
		for _, file := range files[first:] {
			if !glob.Within(file, folder) {
				break
			}
			for name := file; name != folder; name = path.Dir(name) {
				m.Tracked[path.Dir(name)] = append(m.Tracked[path.Dir(name)], path.Base(name))
			}
		}
		if m.Tracked[folder] != nil {
			holding = append(holding, folder)
		}
	}
	return holding
}
