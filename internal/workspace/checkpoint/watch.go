package checkpoint

import (
	"bufio"
	"encoding/gob"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/workspace/change"
)

const (
	// pause lets the kernel merge the events of a burst.
	pause    = 5 * time.Millisecond
	maxNotes = 4 * MaxFiles
	// These bound the copies of what the user saves while the sandbox runs.
	maxVersion, maxVersionsInAll = 16 << 20, 512 << 20
)

// watcher learns who changes what. It also copies each file that the user saves, since the sandbox may destroy it.
type watcher struct {
	*change.Record
	*group
	authors
	scope    *manifest
	authorOf func(pid int) change.Author

	file *os.File
	out  *bufio.Writer
	log  *gob.Encoder

	// outsiders are the paths that they have changed.
	outsiders map[string]bool
	// A path of theirs is first saved and then copied. The copy is the user's version once no event has shown that the
	// sandbox came between the two.
	saved            map[string]bool
	copied, versions map[string]change.Entry
	copiedBytes      int64

	// packed are the refs in the packed-refs that was last read.
	packedFile change.Entry
	packed     change.Refs
}

func newWatcher(r *change.Record, g *group, scope *manifest, authorOf func(int) change.Author) (*watcher, error) {
	file, err := os.OpenFile(r.File(authorsFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	w := &watcher{
		Record: r, group: g, authors: authors{notes: map[string]note{}}, scope: scope, authorOf: authorOf,
		file: file, out: bufio.NewWriter(file), outsiders: map[string]bool{}, saved: map[string]bool{},
		copied: map[string]change.Entry{}, versions: map[string]change.Entry{},
	}
	w.log = gob.NewEncoder(w.out)
	return w, nil
}

// run returns when the descriptor end can be read.
func (w *watcher) run(end int) {
	waits := []unix.PollFd{{Fd: int32(w.fd), Events: unix.POLLIN}, {Fd: int32(end), Events: unix.POLLIN}}
	for waits[1].Revents == 0 {
		_, _ = unix.Poll(waits, -1) // a signal only ends it early
		w.catchUp()
		if waits[1].Revents == 0 {
			time.Sleep(pause)
		}
	}
}

// catchUp handles all that has happened so far. The file's time then says up to when it is complete.
func (w *watcher) catchUp() {
	// Outsiders that never pause must not keep it from returning.
	const maxRounds = 3
	var complete time.Time
	for range maxRounds {
		complete = time.Now()
		for w.read(w.handle) {
			complete = time.Now()
		}
		for name, version := range w.copied {
			w.versions[name] = version
		}
		clear(w.copied)
		if !w.copySaved() {
			break
		}
	}
	// Without room for the notes, only this process knows them.
	if w.Flush() == nil && w.out.Flush() == nil && w.until == 0 {
		_ = os.Chtimes(w.file.Name(), complete, complete)
	}
}

// giveUp is for when the kernel or this process has no more memory to spare. The log must then tell the authors.
func (w *watcher) giveUp() {
	if w.until == 0 {
		_ = unix.FanotifyMark(w.fd, unix.FAN_MARK_FLUSH, 0, unix.AT_FDCWD, "") // or else the events are passed over
	}
	w.until = 1
}

func (w *watcher) note(n note) {
	if w.add(n) {
		_ = w.log.Encode(n) // see catchUp
	}
}

func (w *watcher) handle(e event) {
	if e.has(unix.FAN_Q_OVERFLOW) || len(w.notes) > maxNotes {
		w.giveUp()
	}
	if w.until != 0 {
		return
	}
	if e.pid == os.Getpid() || e.mask == unix.FAN_DELETE && w.isPacked(e.name) {
		return
	}
	by, isFolder := w.authorOf(e.pid), e.has(unix.FAN_ONDIR)
	finished := e.has(^uint64(unix.FAN_MODIFY))
	w.changed(e.name, by, finished)
	w.changed(e.from, by, finished)
	if e.from != "" && e.name != "" && by == change.Sandbox {
		w.carryOutsiders(e.from, e.name, isFolder)
	}
	if isFolder && e.from != "" {
		w.note(note{Path: e.from, Carried: by})
		w.move(e.from, e.name)
	}
	if isFolder && e.name != "" && e.has(unix.FAN_CREATE|unix.FAN_RENAME) {
		w.arrive(e.name, by, e.has(unix.FAN_RENAME))
	}
}

// isPacked reports whether the file of a ref has gone only because git has packed that, which changes nothing.
func (w *watcher) isPacked(name string) bool {
	gitDir, ref, isRef := strings.Cut(name, "/refs/")
	if !isRef || !w.InGit(name) || strings.HasSuffix(ref, ".lock") {
		return false
	}
	if now, _ := w.Look(path.Join(gitDir, change.PackedRefs)); !w.packedFile.Untouched(now) {
		text, _ := w.Text(now, change.MaxRefFile) // or else the ref counts as removed
		w.packedFile, w.packed = now, change.RefFiles{change.PackedRefs: text}.Refs()
	}
	return w.packed["refs/"+ref] != ""
}

func (w *watcher) changed(name string, by change.Author, finished bool) {
	if name == "" {
		return
	}
	n := note{Path: name, By: by, Last: by}
	if by == change.Sandbox {
		n.Version, n.Users = w.versions[name]
		delete(w.versions, name)
		delete(w.copied, name)
		delete(w.saved, name)
	} else {
		w.outsiders[name] = true
	}
	if by != change.Sandbox && finished && w.isWorthCopying(name) {
		w.saved[name] = true
	}
	w.note(n)
}

// isWorthCopying is false for most of git's own files. An editor has git rewrite its index every few seconds.
func (w *watcher) isWorthCopying(name string) bool {
	isRef := strings.Contains(name, "/refs/") && !strings.Contains(name, "/logs/") || path.Base(name) == "HEAD"
	return !w.InGit(name) || isRef
}

// carryOutsiders follows the user's work to where the sandbox has moved it.
func (w *watcher) carryOutsiders(from, to string, isFolder bool) {
	var moved []string
	if w.outsiders[from] {
		moved = append(moved, from)
	}
	if isFolder {
		for name := range w.outsiders {
			if name != from && glob.Within(name, from) {
				moved = append(moved, name)
			}
		}
	}
	for _, name := range moved {
		if w.InGit(name) { // every git makes the same lock files
			continue
		}
		w.changed(name, change.Sandbox, true)
		if !w.notes[name].Users { // with no copy, the new name is all that is left of it
			w.outsiders[to+name[len(from):]] = true
			w.note(note{Path: to + name[len(from):], By: change.Outside})
		}
	}
}

// arrive marks a folder that is new at its path, and all beneath it. What it holds already has had no event.
func (w *watcher) arrive(folder string, by change.Author, moved bool) {
	covered := w.scope.Folders[folder] != nil || w.scope.takesNew(w.Record, folder)
	if !covered || len(folder)+unix.NAME_MAX >= change.MaxPath {
		return
	}
	dir, err := w.OpenToList(folder)
	if err != nil {
		return // it has gone again, or is shut
	}
	w.mark(dir)
	entries, _ := dir.ReadDir(-1) // what is missed has no known author
	dir.Close()
	for _, entry := range entries {
		name := path.Join(folder, entry.Name())
		if moved || by != change.Sandbox {
			w.changed(name, by, true)
		} else {
			w.note(note{Path: name, Presumed: by})
		}
		if entry.IsDir() {
			w.arrive(name, by, moved)
		}
	}
}

// copySaved reports whether it has copied anything.
func (w *watcher) copySaved() bool {
	for name := range w.saved {
		delete(w.versions, name)
		e, err := w.Look(name)
		if e.Size > maxVersion || w.copiedBytes+e.Size > maxVersionsInAll {
			continue
		}
		if err == nil && e.Kind == change.File {
			e, err = w.Copy(name)
			w.copiedBytes += e.Size
		}
		if err == nil {
			w.copied[name] = e
		}
	}
	clear(w.saved)
	return len(w.copied) > 0
}
