package broker

import (
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
)

// maxOwnNames bounds the names that are remembered. Any more are taken for another's, which is safe.
const maxOwnNames = 1 << 16

// ownLinks are the files to which the sandbox gave a second name while they had only one. Their names can change
// outside without a word, so each is looked up again before it counts.
type ownLinks struct {
	// renames is held for reading from the start of a rename until the paths here show it.
	renames sync.RWMutex

	mu    sync.Mutex
	files map[fileID]*linkedFile
	names int
}

// linkedFile is locked while the sandbox adds or removes one of its names, and while they are counted.
type linkedFile struct {
	sync.Mutex
	paths []string // under ownLinks.mu
}

func idOf(p *place) fileID { return fileID{p.stat.Dev, p.stat.Ino} }

func (l *ownLinks) isEmpty() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.files) == 0
}

// find returns nil for a file that is not remembered.
func (l *ownLinks) find(p *place) *linkedFile {
	if !p.is(unix.S_IFREG) {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.files[idOf(p)]
}

// remember notes a path of the file at p.
func (l *ownLinks) remember(p *place, name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.names >= maxOwnNames || len(name) >= unix.PathMax {
		return
	}
	file := l.files[idOf(p)]
	if file == nil {
		file = &linkedFile{}
		l.files[idOf(p)] = file
	}
	if !slices.Contains(file.paths, name) {
		file.paths = append(file.paths, name)
		l.names++
	}
}

// forget drops p's own path, and the file with its last.
func (l *ownLinks) forget(file *linkedFile, p *place) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.Index(file.paths, p.path); i >= 0 {
		file.paths = slices.Delete(file.paths, i, i+1)
		l.names--
	}
	if len(file.paths) == 0 && l.files[idOf(p)] == file {
		delete(l.files, idOf(p))
	}
}

// accountFor reports whether the sandbox knows of all of a file's names.
func (l *ownLinks) accountFor(p *place) bool {
	file := l.find(p)
	if file == nil {
		return false
	}
	if l.findsAllNames(file, p) {
		return true
	}
	l.renames.Lock() // one may have been on the move
	defer l.renames.Unlock()
	return l.findsAllNames(file, p)
}

func (l *ownLinks) findsAllNames(file *linkedFile, p *place) bool {
	file.Lock()
	defer file.Unlock()
	l.mu.Lock()
	paths := slices.Clone(file.paths)
	l.mu.Unlock()
	found := map[folderEntry]bool{} // a folder that moves meanwhile can be met under two paths
	for _, name := range paths {
		if entry, ok := entryFor(name, &p.stat); ok {
			found[entry] = true
		}
	}
	stat, err := statMount(p.fd)
	return err == nil && int(stat.Nlink) <= len(found)
}

// folderEntry is one of a file's names, wherever its folder lies.
type folderEntry struct {
	folder fileID
	name   string
}

// entryFor reports whether a path is a name of the file, with no symlink on the way.
func entryFor(name string, file *unix.Stat_t) (folderEntry, bool) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	dir, err := unix.Openat2(unix.AT_FDCWD, path.Dir(name), &how)
	if err != nil {
		return folderEntry{}, false
	}
	defer unix.Close(dir)
	var folder, named unix.Stat_t
	err = unix.Fstat(dir, &folder)
	if err == nil {
		err = unix.Fstatat(dir, path.Base(name), &named, unix.AT_SYMLINK_NOFOLLOW)
	}
	return folderEntry{fileID{folder.Dev, folder.Ino}, path.Base(name)}, err == nil && sameFile(&named, file)
}

// adding runs a call that gives the file at from the name at to.
func (l *ownLinks) adding(from, to *place, link func() error) error {
	file := l.find(from)
	if file == nil {
		return link()
	}
	file.Lock()
	defer file.Unlock()
	err := link()
	if err == nil {
		l.remember(from, to.path)
	}
	return err
}

// removing runs a call that takes the name at p away, if there is one.
func (l *ownLinks) removing(p *place, remove func() error) error {
	file := l.find(p)
	if file == nil {
		return remove()
	}
	file.Lock()
	defer file.Unlock()
	err := remove()
	if err == nil {
		l.forget(file, p)
	}
	return err
}

// moving runs a rename, and has the paths follow it.
func (l *ownLinks) moving(from, to *place, exchange bool, rename func() error) error {
	file := l.find(from)
	movesMany := exchange || from.is(unix.S_IFDIR)
	if file == nil && (!movesMany || l.isEmpty()) {
		return rename()
	}
	l.renames.RLock()
	defer l.renames.RUnlock()
	err := rename()
	if err != nil || to.exists() && sameFile(&from.stat, &to.stat) { // the kernel leaves two names of one file alone
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !movesMany {
		file.follow(from.path, to.path, false)
		return nil
	}
	for _, each := range l.files {
		each.follow(from.path, to.path, exchange)
	}
	return nil
}

func (f *linkedFile) follow(from, to string, exchange bool) {
	for i, name := range f.paths {
		switch {
		case glob.Within(name, from):
			f.paths[i] = to + name[len(from):]
		case exchange && glob.Within(name, to):
			f.paths[i] = from + name[len(to):]
		}
	}
}
