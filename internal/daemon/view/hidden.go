package view

import (
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/policy"
)

// maxSearched bounds the search for a file of the sandbox's own.
const maxSearched = 1000

// WouldHide returns the real paths of next at which the sandbox, under old, has files of its own. It may wait for a
// file system of the user's.
func (v *View) WouldHide(old, next *policy.Policy) (names []string, err error) {
	err = v.Do(func() error {
		return v.asUser(func() error {
			for _, wanted := range next.View().Real {
				for _, name := range someMatches(wanted.Pattern) {
					if next.Covered(filepath.Dir(name)) && holdsOwnFile(old, name) {
						names = append(names, name)
					}
				}
			}
			return nil
		})
	})
	return names, err
}

// holdsOwnFile passes over empty files and folders, which mount points and stand-ins are.
func holdsOwnFile(p *policy.Policy, top string) (found bool) {
	f, err := openPath(top)
	if err != nil {
		return false
	}
	unix.Close(f.fd)
	left := maxSearched
	_ = filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error { // the function returns no fault
		left--
		if err == nil && p.Covered(name) && !p.Shows(name) {
			info, err := entry.Info()
			found = err == nil && !info.IsDir() && info.Size() > 0
		} else if err == nil && entry.IsDir() {
			return fs.SkipDir
		}
		if found || left <= 0 {
			return fs.SkipAll
		}
		return nil
	})
	return found
}
