package policy

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/git/hooks"
	"github.com/agentd/agentd/internal/match/glob"
)

// maxScripts bounds those that one repository's hooks name.
const maxScripts = 200

// managerSettings has the files from which a hook manager takes its commands, by a word that its hooks contain.
var managerSettings = map[string][]string{
	"pre-commit-config": {".pre-commit-config.yaml", ".pre-commit-config.yml"},
	"prek":              {".pre-commit-config.yaml", "prek.toml"},
	"lefthook":          {"lefthook.yml", "lefthook.yaml", ".lefthook.yml", "lefthook.toml", "lefthook-local.yml"},
}

// workTree is where git runs the hooks of some git folder, with the settings that apply there.
type workTree struct {
	top, gitDir string
	gitSettings
}

// loadedFile is one that git, or a hook, loads or runs by itself.
type loadedFile struct {
	path string
	// anywhere has the relative names by which it is found from the top of any worktree.
	anywhere []string
}

// scriptSearch follows the hooks that are in force in a repository.
type scriptSearch struct {
	*gitPlaces
	files   []loadedFile
	scripts map[string]bool
}

func (g *gitPlaces) loadedFiles() []loadedFile {
	s := scriptSearch{gitPlaces: g, scripts: map[string]bool{}}
	for _, name := range g.included {
		s.files = append(s.files, loadedFile{path: name})
	}
	for _, tree := range g.trees {
		for _, command := range tree.commands {
			s.follow(command, tree.top, tree.top)
		}
		s.addOwnHooks(tree)
		for _, name := range tree.hooksPaths {
			s.addHooksPath(name, tree.top)
		}
	}
	return s.files
}

func (s *scriptSearch) addOwnHooks(tree workTree) {
	if tree.gitDir == "" {
		return
	}
	folder := path.Join(tree.gitDir, "hooks")
	if info, err := os.Lstat(folder); err == nil && !info.IsDir() {
		s.files = append(s.files, loadedFile{path: folder})
	}
	s.readHooks(folder, tree.top)
}

func (s *scriptSearch) addHooksPath(name, top string) {
	folder := path.Clean(s.fileNamed(top, name))
	if folder == os.DevNull || path.Base(folder) == "hooks" && isGitDir(path.Dir(folder)) {
		s.readHooks(folder, top)
		return
	}
	var anywhere []string
	for _, hook := range hooks.Names {
		if relative := path.Join(name, hook); isRelative(name) && isUnlisted(relative) {
			anywhere = append(anywhere, relative)
		}
		if folder == top { // which cannot be guarded whole
			s.files = append(s.files, loadedFile{path: path.Join(top, hook)})
		}
	}
	if folder != top {
		s.files = append(s.files, loadedFile{folder, anywhere})
	}
	s.readHooks(folder, top)
	if path.Base(folder) == "_" { // husky's, whose hooks run those of the same names above
		s.readHooks(path.Dir(folder), top)
	}
}

// isUnlisted reports whether a relative name stays beneath its folder, and no fixed name covers or exempts it.
func isUnlisted(name string) bool {
	return !strings.HasPrefix(name, "../") && fixedNames().marks(name)&(markAutoloaded|markExempt) == 0
}

func (s *scriptSearch) readHooks(folder, top string) {
	entries, _ := os.ReadDir(folder) // a repository need not have one
	for _, entry := range entries {
		if !slices.Contains(hooks.Names, strings.TrimSuffix(entry.Name(), ".legacy")) { // pre-commit runs those too
			continue
		}
		hook := path.Join(folder, entry.Name())
		if !entry.Type().IsRegular() {
			s.files = append(s.files, loadedFile{path: hook})
		}
		text := smallFile(hook)
		s.follow(text, top, path.Dir(glob.Resolve(hook)))
		for word, files := range managerSettings {
			for _, file := range files {
				if strings.Contains(text, word) {
					s.follow(smallFile(path.Join(top, file)), top, top)
				}
			}
		}
	}
}

// follow adds the scripts that commands run, and those that the shell scripts among them do.
func (s *scriptSearch) follow(commands, top, folder string) {
	if strings.Contains(commands, "\x00") {
		return
	}
	for _, script := range hooks.Named(commands, top, folder) {
		relative, inTree := strings.CutPrefix(script, top+"/")
		if s.scripts[script] || inTree && isInstalled(top, relative) {
			continue
		}
		if len(s.scripts) == maxScripts {
			s.err = fmt.Errorf("the hooks of %s name more than %d scripts, which are too many to protect; "+
				"have them name fewer", top, maxScripts)
			return
		}
		s.scripts[script] = true
		file := loadedFile{path: script}
		if inTree && isUnlisted(relative) {
			file.anywhere = []string{relative}
		}
		s.files = append(s.files, file)
		if inTree {
			s.follow(shellScript(script), top, path.Dir(script))
		}
	}
}

// isInstalled reports whether a package manager made a file, and so must be able to make it anew.
func isInstalled(top, relative string) bool {
	_, err := os.Lstat(path.Join(top, relative, "../../pyvenv.cfg"))
	return err == nil || fixedNames().marks(relative)&(markExempt|markInGit) == markExempt
}

// shellScript returns the text of a file if it is one.
func shellScript(name string) string {
	text := smallFile(name)
	first, _, _ := strings.Cut(text, "\n")
	if strings.HasSuffix(name, "sh") || strings.HasPrefix(first, "#!") && strings.Contains(first, "sh") {
		return text
	}
	return ""
}
