package policy

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
)

// maxPrograms caps the paths of $PROGRAMS, each of which is a rule.
const maxPrograms = 256

// toolchainVariables name a folder whose bin is run without a look at the PATH.
var toolchainVariables = []string{
	"JAVA_HOME", "GOROOT", "GRADLE_HOME", "M2_HOME", "MAVEN_HOME", "VIRTUAL_ENV", "CONDA_PREFIX",
}

// toolchainParts are what the programs in a bin folder look for beside it.
var toolchainParts = strings.Fields("include lib lib64 libexec share pyvenv.cfg gems extensions specifications")

// windowsDrive matches the folders that WSL adds to the PATH. They are slow to list, and hold nothing for Linux.
var windowsDrive = text.LazyRegexp(`^/mnt/[a-z]/(Windows|WINDOWS|Users|Program)`)

// programFolders returns the folders in which the site's programs are looked for.
func (s Site) programFolders() []string {
	dirs := strings.Split(s.Env["PATH"], ":")
	for _, name := range toolchainVariables {
		if s.Env[name] != "" {
			dirs = append(dirs, s.Env[name]+"/bin")
		}
	}
	for i, dir := range dirs {
		dirs[i] = s.expandHome(dir) // as bash does
	}
	return slices.DeleteFunc(dirs, func(dir string) bool {
		return !path.IsAbs(dir) || strings.HasPrefix(dir, "/mnt/") && windowsDrive().MatchString(dir)
	})
}

// addPrograms adds the rules for $PROGRAMS, which have waited until it is known where a sandbox can write.
func (b *binder) addPrograms(writable func(dir string) bool) error {
	if len(b.forPrograms) == 0 {
		return nil
	}
	b.programs = b.findPrograms(writable)
	for _, rule := range b.forPrograms {
		if err := b.addPath(rule); err != nil {
			return b.rules.errorAt(rule, "%v", err)
		}
	}
	return nil
}

func (b *binder) findPrograms(writable func(dir string) bool) []string {
	if b.inForce != nil {
		return b.inForce.programs()
	}
	f := programFinder{binder: b, writable: writable, listings: listings{}, searched: map[string]bool{}}
	for _, t := range b.trails {
		if t.rule.Kind.opens() {
			f.readable = append(f.readable, t.end())
		}
	}
	for _, dir := range b.site.programFolders() {
		if resolved, trusted := f.follow(dir); trusted {
			f.addFolder(resolved)
		}
	}
	return f.found
}

// programs returns what $PROGRAMS stood for at the start. The kernel would allow no more later.
func (p *Policy) programs() (names []string) {
	for _, rule := range p.List {
		if name, plain := glob.Literal(rule.Pattern); plain && rule.Entry == placePrograms {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// programFinder gathers what must be readable for the programs on the PATH to run. Its paths are resolved.
type programFinder struct {
	*binder
	writable func(dir string) bool
	listings listings
	searched map[string]bool
	// readable is what other rules allow, and found what they leave to this one.
	readable, found []string
}

func (f *programFinder) isReadable(name string) bool {
	return liesInAny(name, f.readable) || liesInAny(name, f.found)
}

// allow adds a path, and reports whether it is now readable.
func (f *programFinder) allow(name string) bool {
	if f.isReadable(name) {
		return true
	}
	if len(f.found) == maxPrograms || f.landmarks.uncoveredBy(name) || f.landmarks.isToolsOwn(name) {
		return false
	}
	f.found = append(slices.DeleteFunc(f.found, func(part string) bool { return glob.Within(part, name) }), name)
	return true
}

// follow resolves a path, unless a sandbox could have planted a link on the way: this one, or one that had another
// repository as its workspace, or shared a temporary folder.
func (f *programFinder) follow(name string) (resolved string, trusted bool) {
	steps := f.links.Follow(glob.Escape(name))
	for _, step := range steps {
		if step.Link == "" {
			continue
		}
		dir := path.Dir(step.Link)
		if f.writable(dir) || f.inTemporaryFolder(dir) || f.repositoryOf(dir) != "" {
			return "", false
		}
	}
	resolved, _ = glob.Literal(steps[len(steps)-1].Pattern)
	return resolved, resolved != "" && !isDeviceName(resolved)
}

// addFolder adds a folder of programs, with what they need.
func (f *programFinder) addFolder(dir string) {
	// The system's folders and whole toolchains are large, and their links stay within them.
	whole := f.isReadable(path.Dir(dir)) || path.Dir(dir) == "/" && f.isReadable(dir)
	if whole || f.searched[dir] || f.landmarks.isBroad(dir) {
		return
	}
	f.searched[dir] = true
	entries, exists := f.listings.of(dir)
	if !exists || f.addModules(dir) {
		return
	}
	allowed := f.isReadable(dir) || f.listings.holdsOnlyPrograms(dir) && f.allow(dir)
	if isBin(dir) {
		f.addToolchain(path.Dir(dir))
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if entry.Type() == fs.ModeSymlink {
			f.addLink(name)
		} else if !allowed && !isSecretMark(entry) && isProgram(name) {
			f.allow(name)
		}
	}
}

// addLink adds the program that a link leads to, with its package if it is part of one.
func (f *programFinder) addLink(link string) {
	if f.isReadable(f.links.Resolve(link)) {
		return
	}
	program, trusted := f.follow(link)
	if !trusted || !isProgram(program) || f.addModules(program) {
		return
	}
	dir := path.Dir(program)
	switch {
	case isBin(dir) && !f.isProject(path.Dir(dir)):
		f.addFolder(dir)
	case f.isPackage(path.Dir(dir)):
		f.allow(path.Dir(dir))
	case f.isPackage(dir):
		f.allow(dir)
	}
	f.allow(program)
}

// addModules adds the outermost node_modules that holds a path, since a package finds those that it needs there.
func (f *programFinder) addModules(name string) bool {
	above, _, inside := strings.Cut(name, "/node_modules/")
	return inside && f.allow(above+"/node_modules")
}

// addToolchain adds what belongs to the programs in a folder's bin.
func (f *programFinder) addToolchain(dir string) {
	if f.landmarks.isBroad(dir) || f.isPackage(dir) && f.allow(dir) || f.isProject(dir) {
		return
	}
	entries, _ := f.listings.of(dir)
	for _, entry := range entries {
		if slices.Contains(toolchainParts, entry.Name()) && entry.Type() != fs.ModeSymlink {
			f.allow(path.Join(dir, entry.Name()))
		}
	}
}

// isPackage reports whether all that a folder holds was installed together.
func (f *programFinder) isPackage(dir string) bool {
	if f.landmarks.isBroad(dir) || f.listings.has(dir, isSecretMark) || f.isProject(dir) {
		return false
	}
	return versioned().MatchString(path.Base(dir)) || f.listings.has(dir, isPackageMark)
}

// isProject reports whether a folder holds someone's work. Many a tool is installed by cloning it into a hidden
// folder, and an environment that lies in a project is no part of it.
func (f *programFinder) isProject(dir string) bool {
	if f.listings.has(dir, isProjectMark) {
		return !isHidden(dir)
	}
	repository := f.repositoryOf(dir)
	return repository != "" && !isHidden(repository) && !f.listings.has(dir, isEnvironmentMark)
}

// repositoryOf returns the repository that a folder is in, if any. One that keeps a whole home folder does not count.
func (f *programFinder) repositoryOf(dir string) string {
	for ; !f.landmarks.isBroad(dir); dir = path.Dir(dir) {
		if f.listings.has(dir, isRepositoryMark) {
			return dir
		}
	}
	return ""
}

func isBin(dir string) bool    { return path.Base(dir) == "bin" || path.Base(dir) == "sbin" }
func isHidden(dir string) bool { return strings.HasPrefix(path.Base(dir), ".") }

func isProgram(name string) bool {
	info, err := os.Lstat(name)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}
