package checkpoint

import (
	"errors"
	"os"
	"path"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/workspace/change"
)

// The bounds on what a checkpoint covers at the start.
const (
	MaxFiles = 500_000
	MaxBytes = 10 << 30
)

// scanner lists a workspace, several folders at a time.
type scanner struct {
	*change.Record
	// scope says what is covered. It is found itself if this is the start.
	scope, found *manifest
	began        change.Time
	// watch is given each folder before it is listed.
	watch func(folder *os.File)

	files, bytes atomic.Int64
	slots        chan struct{}
	running      sync.WaitGroup

	mu      sync.Mutex
	tooDeep []string
	failed  error
}

func newScanner(r *change.Record, scope *manifest) *scanner {
	s := &scanner{
		Record: r, scope: scope, found: newManifest(), began: change.Now(), watch: func(*os.File) {},
		slots: make(chan struct{}, min(runtime.GOMAXPROCS(0), 8)),
	}
	if scope == nil {
		s.scope = s.found
	}
	return s
}

func (s *scanner) isStart() bool { return s.scope == s.found }

func (s *scanner) isFull() bool {
	if s.isStart() {
		return s.files.Load() > MaxFiles || s.bytes.Load() > MaxBytes
	}
	return s.files.Load() > 2*MaxFiles
}

func (s *scanner) scan(folders ...string) error {
	for _, folder := range folders {
		s.descend(folder)
	}
	s.running.Wait()
	return s.failed
}

func (s *scanner) descend(folder string) {
	select {
	case s.slots <- struct{}{}:
		s.running.Go(func() {
			s.visit(folder)
			<-s.slots
		})
	default:
		s.visit(folder)
	}
}

func (s *scanner) visit(folder string) {
	if s.isStart() && s.isFull() {
		return
	}
	l, subfolders, err := s.list(folder)
	s.mu.Lock()
	switch {
	case err == nil:
		s.found.Folders[folder] = l
	case !change.IsMissing(err) && s.failed == nil:
		s.failed = err
	}
	s.mu.Unlock()
	for _, name := range subfolders {
		s.descend(name)
	}
}

func (s *scanner) list(folder string) (l *listing, subfolders []string, _ error) {
	dir, err := s.OpenToList(folder)
	if err != nil {
		return nil, nil, err
	}
	defer dir.Close()
	s.watch(dir)
	fd := int(dir.Fd())
	self, err := s.Describe(fd, folder)
	if err != nil {
		return nil, nil, err
	}
	names, err := s.namesIn(dir)
	if err != nil {
		return nil, nil, err
	}
	l = &listing{Self: self, Items: make([]item, 0, len(names))}
	var bytes int64
	for _, name := range names {
		e, err := s.Glance(fd, name, folder)
		if err != nil {
			return nil, nil, err
		}
		if e.Kind == change.Folder && s.covers(path.Join(folder, name), e) {
			subfolders = append(subfolders, path.Join(folder, name))
			continue
		}
		if e.Kind == change.Folder {
			e.Kind = change.LeftOut
		}
		if s.began.Precedes(e.Changed) {
			e.Changed = 0
		}
		if e.Exists() && e.Kind != change.Device {
			l.Items = append(l.Items, item{name, e})
			bytes += e.Size
		}
	}
	s.files.Add(int64(len(names)))
	s.bytes.Add(bytes)
	return l, subfolders, nil
}

// namesIn returns the entries that may be covered, sorted. At the start it also reads the folder's patterns.
func (s *scanner) namesIn(dir *os.File) ([]string, error) {
	folder := dir.Name()
	if tracked, only := s.scope.Tracked[folder]; only {
		return tracked, nil
	}
	if len(folder)+unix.NAME_MAX >= change.MaxPath {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.tooDeep = append(s.tooDeep, folder)
		return nil, nil
	}
	names, err := dir.Readdirnames(-1)
	slices.Sort(names)
	_, hasPatterns := slices.BinarySearch(names, ".gitignore")
	_, isTop := slices.BinarySearch(names, ".git")
	isTop = isTop || folder == s.Workspace && s.Top == ""
	if s.isStart() && (hasPatterns || isTop) && !s.InGit(folder) {
		s.noteIgnores(folder, isTop)
	}
	return names, err
}

func (s *scanner) noteIgnores(folder string, isTop bool) {
	file := ignoreFile{s.IgnoreText(folder, isTop), isTop}
	s.found.compileIgnores(folder, file)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found.Ignores[folder] = file
}

// covers leaves out an ignored folder, one that the user cannot list, and the way to agentd's own. At the end, it also
// leaves out the new ones once there are too many files.
func (s *scanner) covers(folder string, e change.Entry) bool {
	holdsRecord := glob.Within(s.Folder, folder)
	if holdsRecord || int(e.UID) != os.Geteuid() && !s.canList(folder) {
		return false
	}
	if s.isStart() {
		_, isTracked := s.scope.Tracked[path.Dir(folder)]
		return isTracked || !s.scope.ignores(s.Record, folder)
	}
	return s.scope.Folders[folder] != nil || !s.isFull() && s.scope.takesNew(s.Record, folder)
}

func (s *scanner) canList(folder string) bool {
	dir, err := s.OpenToList(folder)
	if err == nil {
		dir.Close()
	}
	return !errors.Is(err, unix.EACCES)
}

// takesNew reports whether a folder is covered that was not at the start. What lies in one that was left out then
// would look new.
func (m *manifest) takesNew(r *change.Record, folder string) bool {
	return m.entry(folder).Kind != change.LeftOut && !m.ignores(r, folder)
}

func (m *manifest) ignores(r *change.Record, folder string) bool {
	return !r.InGit(folder) && folder != r.Workspace && m.rulesAt(path.Dir(folder)).Ignores(folder)
}
