package change

import (
	"cmp"
	"os"
	"path"
	"strings"

	"github.com/agentd/agentd/internal/git/scratch"
	"github.com/agentd/agentd/internal/text/settings"
)

// Git returns a scratch repository that has the objects of a git folder, with those that a draft has added, and none
// of its settings. Without a git folder it is empty, and has the hash of the workspace's.
func (r *Record) Git(gitDir string) (*scratch.Repository, error) {
	var source scratch.Source
	if gitDir != "" {
		common := CommonDir(gitDir)
		source.Objects = r.inEachLayer(path.Join(common, "objects"))
		for _, folder := range r.inEachLayer(gitDir) {
			source.SharedIndexes = append(source.SharedIndexes, r.sharedIndexes(folder)...)
		}
		for _, file := range r.inEachLayer(path.Join(common, "shallow")) {
			source.Shallow += r.TextAt(file, MaxRefFile)
		}
	}
	if dir := cmp.Or(gitDir, r.GitDir); dir != "" {
		format := r.Setting(path.Join(CommonDir(dir), "config"), "extensions", "objectformat")
		source.SHA256 = strings.EqualFold(format, "sha256")
	}
	if err := os.MkdirAll(r.File("scratch"), 0o700); err != nil {
		return nil, err
	}
	return scratch.New(r.File("scratch"), source)
}

// inEachLayer returns a path of the workspace's, and where a draft has its own.
func (r *Record) inEachLayer(name string) []string {
	names := []string{name}
	for i, layer := range r.Layers {
		if r.RootOf(name) == r.Roots[i] {
			names = append(names, path.Join(layer, name[len(r.Roots[i]):]))
		}
	}
	return names
}

func (r *Record) sharedIndexes(gitDir string) (files []string) {
	names, _ := r.Names(gitDir) // git says so if one is missing
	for _, name := range names {
		if !strings.HasPrefix(name, "sharedindex.") {
			continue
		}
		if e, _ := r.Look(path.Join(gitDir, name)); e.Kind == File {
			files = append(files, path.Join(gitDir, name))
		}
	}
	return files
}

// Setting returns the last value of a key in one file of git's settings.
func (r *Record) Setting(file, section, name string) (value string) {
	list, _, _ := settings.ParseGit(r.TextAt(file, settings.MaxSize)) // a broken file sets nothing
	for _, s := range list {
		if s.Section == section && s.Subsection == "" && s.Name == name {
			value = s.Value
		}
	}
	return value
}
