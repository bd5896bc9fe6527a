// Package userfile changes files that the user also edits.
package userfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/agentd/agentd/internal/match/glob"
)

// maxSize is far above any file of settings. Claude Code's grows with each project.
const maxSize = 64 << 20

// Read returns nothing for a file that does not exist, and does not hang on a pipe.
func Read(name string) ([]byte, error) {
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxSize {
		return nil, fmt.Errorf("%s is not a regular file of up to %d MiB; move it away", name, maxSize>>20)
	}
	return io.ReadAll(io.LimitReader(f, maxSize))
}

// Edit replaces a file, or what its link leads to, with what edit makes of its text. It reports whether that differs.
// Those who edit files of one folder take turns.
func Edit(name string, edit func(old []byte) ([]byte, error)) (changed bool, _ error) {
	name = glob.Resolve(name)
	// Nothing is made for an edit that has nothing to do.
	if next, err := try(name, edit); err != nil || next == nil {
		return false, err
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return false, err
	}
	folder, err := os.Open(filepath.Dir(name))
	if err != nil {
		return false, err
	}
	defer folder.Close()
	_ = syscall.Flock(int(folder.Fd()), syscall.LOCK_EX) // NFS locks no folder
	next, err := try(name, edit)
	if err != nil || next == nil {
		return false, err
	}
	return true, Replace(name, next)
}

// try returns nil if the edit changes nothing.
func try(name string, edit func([]byte) ([]byte, error)) ([]byte, error) {
	old, err := Read(name)
	if err != nil {
		return nil, err
	}
	next, err := edit(bytes.Clone(old))
	if err != nil {
		return nil, fmt.Errorf("%s was left alone: %w", name, err)
	}
	if bytes.Equal(old, next) {
		return nil, nil
	}
	return append([]byte{}, next...), nil
}

// Replace puts a text in the place of a file or a link in one step, with the mode that it had.
func Replace(name string, text []byte) error {
	next, err := os.CreateTemp(filepath.Dir(name), filepath.Base(name)+".new")
	if err != nil {
		return err
	}
	defer os.Remove(next.Name()) //nolint:errcheck // it is gone once it has been renamed
	if info, missing := os.Stat(name); missing == nil {
		err = next.Chmod(info.Mode().Perm())
	}
	if err == nil {
		_, err = next.Write(text)
	}
	if err == nil {
		err = next.Sync()
	}
	if err := errors.Join(err, next.Close()); err != nil {
		return err
	}
	return os.Rename(next.Name(), name)
}
