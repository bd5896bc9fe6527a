package replay

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/workspace/change"
	"github.com/agentd/agentd/policy"
)

// writer makes the moves.
type writer struct {
	*plan
	// fd is the folder that was last worked in.
	fd     int
	folder string
	done   int
	// times has the old time of each folder in which files were only replaced, and 0 for the others.
	times map[string]int64
}

// tempName is where a file is put together. It is the same for each run, which can so remove an earlier one's.
func (p *plan) tempName() string { return policy.DraftPrefix + p.ID }

func (p *plan) write() error {
	w := &writer{plan: p, fd: -1, times: map[string]int64{}}
	defer w.leaveFolder()
	moves := p.sortedMoves()
	for stage := range stages {
		for _, m := range slices.Backward(moves) {
			if err := w.do(m, stage, m.removes(), w.remove); err != nil {
				return err
			}
		}
		for _, m := range moves {
			if err := w.do(m, stage, m.makes(), w.make); err != nil {
				return err
			}
		}
	}
	return w.finishFolders(moves)
}

// removes reports whether what is there must go first. A rename replaces anything but a folder.
func (m *move) removes() bool {
	return m.now.Exists() && (!m.to.Exists() || (m.now.Kind == change.Folder) != (m.to.Kind == change.Folder))
}

func (m *move) makes() bool {
	return m.to.Exists() && (m.now.Kind != change.Folder || m.to.Kind != change.Folder)
}

func (w *writer) do(m *move, stage stage, wanted bool, act func(*move) error) error {
	if m.stage != stage || !wanted {
		return nil
	}
	w.done++
	w.Progress("writing", min(w.done, len(w.moves)), len(w.moves))
	if err := w.enterFolder(path.Dir(m.path)); err != nil {
		return err
	}
	if m.stage == refs && w.isLocked(m) {
		return fmt.Errorf("git is at work on %s, or has left its .lock file behind", m.path)
	}
	if !m.now.Exists() || !m.to.Exists() {
		w.times[w.folder] = 0
	}
	if err := act(m); err != nil {
		return fmt.Errorf("%s: %w", m.path, withoutPath(err))
	}
	w.Forget(m.path)
	return nil
}

// isLocked looks for git's lock on a ref or an index. None is taken here, since a kill would leave that behind.
func (w *writer) isLocked(m *move) bool {
	lock, _ := w.Glance(w.fd, path.Base(m.path)+".lock", w.folder) // a folder that cannot be read fails the move
	return lock.Exists()
}

// withoutPath leaves out the name of a temporary file.
func withoutPath(err error) error {
	if failure, named := errors.AsType[*fs.PathError](err); named {
		return failure.Err
	}
	return err
}

func (w *writer) enterFolder(folder string) (err error) {
	if folder == w.folder {
		return nil
	}
	w.leaveFolder()
	if w.fd, err = w.OpenToChange(folder); err != nil {
		return err
	}
	w.folder = folder
	if _, known := w.times[folder]; !known {
		e, _ := w.Glance(w.fd, "", folder) // or else it gets the present time
		w.times[folder] = e.Modified
	}
	return nil
}

func (w *writer) leaveFolder() {
	if w.folder != "" {
		unix.Close(w.fd)
	}
	w.folder = ""
}

// checkStill fails if the user has changed a file since the plan was made.
func (w *writer) checkStill(m *move, planned change.Entry) error {
	e, err := w.Glance(w.fd, path.Base(m.path), w.folder)
	if err == nil && !planned.SameFile(e) && (e.Kind != change.Folder || planned.Kind != change.Folder) {
		return change.ErrGone
	}
	return err
}

func (w *writer) remove(m *move) error {
	if err := w.checkStill(m, m.now); err != nil {
		return err
	}
	if m.now.Kind == change.Folder {
		return unix.Unlinkat(w.fd, path.Base(m.path), unix.AT_REMOVEDIR)
	}
	return unix.Unlinkat(w.fd, path.Base(m.path), 0)
}

func (w *writer) make(m *move) error {
	name, temp := path.Base(m.path), w.tempName()
	if m.to.Kind == change.Folder {
		return unix.Mkdirat(w.fd, name, m.to.Mode|unix.S_IRWXU)
	}
	replaced := m.now
	if m.removes() {
		replaced = change.Entry{}
	}
	if w.resumed { // a move that is made up can lie in any folder
		_ = unix.Unlinkat(w.fd, temp, 0)
	}
	err := w.makeTemp(m)
	if err == nil {
		err = w.checkStill(m, replaced)
	}
	if err == nil {
		err = unix.Renameat(w.fd, temp, w.fd, name)
	}
	if err != nil || m.linkTo != "" { // a rename between two names of one file leaves both
		_ = unix.Unlinkat(w.fd, temp, 0)
	}
	return err
}

var nodeTypes = map[change.Kind]uint32{change.Pipe: unix.S_IFIFO, change.Socket: unix.S_IFSOCK}

func (w *writer) makeTemp(m *move) (err error) {
	switch {
	case m.linkTo != "" && w.linkTemp(m.linkTo) == nil: // or else a copy must do
		return nil
	case m.to.Kind == change.File:
		return w.writeTemp(m.to)
	case m.to.Kind == change.Symlink:
		err = unix.Symlinkat(m.to.Target, w.fd, w.tempName())
	default:
		err = unix.Mknodat(w.fd, w.tempName(), nodeTypes[m.to.Kind]|0o600, 0)
	}
	if err != nil {
		return err
	}
	fd, err := unix.Openat(w.fd, w.tempName(), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return w.dress(fd, m.to)
}

func (w *writer) linkTemp(first string) error {
	folder, err := w.Open(path.Dir(first)+"/.", unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(folder)
	return unix.Linkat(folder, path.Base(first), w.fd, w.tempName(), 0)
}

func (w *writer) writeTemp(e change.Entry) error {
	content, err := w.Read(e)
	if err != nil {
		return err
	}
	defer content.Close()
	fd, err := unix.Openat(w.fd, w.tempName(), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), w.tempName())
	err = content.CopyTo(file)
	if err == nil {
		err = w.dress(fd, e)
	}
	return errors.Join(err, file.Close())
}

// dress gives an open file the owner, the attributes, the mode and the time of an entry.
func (w *writer) dress(fd int, e change.Entry) error {
	now, err := w.Glance(fd, "", "")
	if err != nil {
		return err
	}
	isMadeUp := e.Inode == 0
	if !isMadeUp && (now.UID != e.UID || now.GID != e.GID) {
		if unix.Fchownat(fd, "", int(e.UID), int(e.GID), unix.AT_EMPTY_PATH) != nil { // it stays the user's own
			e.Mode &^= unix.S_ISUID | unix.S_ISGID
		}
	}
	if !isMadeUp && (e.Kind == change.File || e.Kind == change.Folder) {
		if err := e.Attributes.Give(fd); err != nil {
			return err
		}
	}
	if e.Kind != change.Symlink {
		if err := unix.Chmod(change.LinkTo(fd), e.Mode); err != nil {
			return err
		}
	}
	return setTime(fd, e.Modified)
}

func setTime(fd int, modified int64) error {
	if modified == 0 {
		return nil
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(modified)}
	return unix.UtimesNanoAt(fd, "", times, unix.AT_EMPTY_PATH)
}

// finishFolders comes last, and takes the innermost first, since a mode may shut one and a change would set its time.
func (w *writer) finishFolders(moves []*move) error {
	for folder, modified := range w.times {
		w.setFolderTime(folder, modified)
	}
	for _, m := range slices.Backward(moves) {
		if m.to.Kind != change.Folder {
			continue
		}
		if err := w.finishFolder(m); err != nil {
			return fmt.Errorf("%s: %w", m.path, withoutPath(err))
		}
	}
	return nil
}

func (w *writer) setFolderTime(folder string, modified int64) {
	if fd, err := w.Open(folder, unix.O_PATH|unix.O_DIRECTORY); err == nil {
		_ = setTime(fd, modified) // only its owner may
		unix.Close(fd)
	}
}

func (w *writer) finishFolder(m *move) error {
	onlyTime := w.Same(m.now, m.to) && m.now.UID == m.to.UID && m.now.GID == m.to.GID
	if onlyTime {
		w.setFolderTime(m.path, m.to.Modified)
		return nil
	}
	fd, err := w.OpenToChange(m.path)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := w.dress(fd, m.to); err != nil {
		return err
	}
	w.Forget(m.path)
	return nil
}

// removeLeftovers removes the file that a command was putting together when it was killed.
func (p *plan) removeLeftovers() {
	folders := map[string]bool{}
	for _, s := range p.list.Steps {
		folders[path.Dir(s.Path)] = true
	}
	for folder := range folders {
		if e, _ := p.Look(path.Join(folder, p.tempName())); !e.Exists() || !p.Covers(folder) {
			continue
		}
		if fd, err := p.OpenToChange(folder); err == nil {
			_ = unix.Unlinkat(fd, p.tempName(), 0) // if it stays, the next write there says so
			unix.Close(fd)
		}
	}
}

// RemoveLeftovers is for a record that is thrown away after a command on it was cut short.
func RemoveLeftovers(r *change.Record) {
	if list, err := r.StoredSteps(); err == nil && list.Underway != 0 {
		newPlan(r, list, list.Underway, Options{}).removeLeftovers()
	}
}
