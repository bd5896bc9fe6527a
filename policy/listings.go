package policy

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/agentd/agentd/internal/text"
)

// maxListed is how many entries a folder may have. A larger one counts as having every mark.
const maxListed = 4096

// A mark is a name that tells what kind of folder it lies in.
var (
	repositoryMarks = []string{".git", ".hg", ".jj", ".svn"}
	projectMarks    = slices.Concat(repositoryMarks, strings.Fields(`
		CMakeLists.txt Cargo.toml Gemfile Makefile build.gradle go.mod package.json pom.xml pyproject.toml setup.py`))
	environmentMarks = []string{"pyvenv.cfg", "conda-meta"}
	// Those of a JDK, of Go and of Composer's packages.
	packageMarks = slices.Concat(environmentMarks, []string{"release", "VERSION", "autoload.php"})
	secretMarks  = strings.Fields(`
		.env .env.* .envrc .aws .condarc .gnupg .netrc .npmrc .ssh auth.json pip.conf id_rsa* id_ed25519* *.key *.pem
		credentials *credentials.* secrets secrets.* token token.*`)
)

// versioned matches the name of an unpacked release, such as apache-maven-3.9.6 or v20.11.0.
var versioned = text.LazyRegexp(`(^|\D)\d{1,3}\.\d`)

func isRepositoryMark(entry fs.DirEntry) bool { return slices.Contains(repositoryMarks, entry.Name()) }
func isProjectMark(entry fs.DirEntry) bool    { return slices.Contains(projectMarks, entry.Name()) }
func isEnvironmentMark(entry fs.DirEntry) bool {
	return slices.Contains(environmentMarks, entry.Name())
}

func isPackageMark(entry fs.DirEntry) bool {
	return isEnvironmentMark(entry) || !entry.IsDir() && slices.Contains(packageMarks, entry.Name())
}

func isSecretMark(entry fs.DirEntry) bool {
	return slices.ContainsFunc(secretMarks, func(pattern string) bool {
		matches, _ := path.Match(pattern, entry.Name()) // the patterns are sound
		return matches
	})
}

// listings remembers what folders hold. A listing gives each entry's type, so that few entries need a call each.
type listings map[string][]fs.DirEntry

// of returns a folder's entries in the order of their names, and whether it could be listed.
func (l listings) of(dir string) (entries []fs.DirEntry, listed bool) {
	entries, known := l[dir]
	if !known {
		entries = list(dir)
		l[dir] = entries
	}
	return entries, entries != nil
}

func list(dir string) []fs.DirEntry {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	entries, _ := f.ReadDir(maxListed) // an empty folder is an error
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return append([]fs.DirEntry{}, entries...)
}

func (l listings) has(dir string, mark func(fs.DirEntry) bool) bool {
	entries, _ := l.of(dir)
	return len(entries) == maxListed || slices.ContainsFunc(entries, mark)
}

// holdsOnlyPrograms reports whether a folder on the PATH shows no sign of holding secrets or projects as well.
func (l listings) holdsOnlyPrograms(dir string) bool {
	if l.has(dir, isSecretMark) || l.has(dir, isProjectMark) {
		return false
	}
	holdsProject := func(e fs.DirEntry) bool { return e.IsDir() && l.has(path.Join(dir, e.Name()), isProjectMark) }
	runs := func(e fs.DirEntry) bool { return e.Type() == fs.ModeSymlink || isProgram(path.Join(dir, e.Name())) }
	return (isBin(dir) || l.has(dir, runs)) && !l.has(dir, holdsProject)
}
