package mirror

import (
	"errors"
	"os"

	"github.com/agentd/agentd/internal/daemon/userfs"
)

// asUser runs work with the user's rights. Work that is given up on goes on, perhaps until after the set has closed
// the files that it uses. Their descriptors then stay open until it ends, so that no other file gets their numbers.
func asUser[T any](s *Set, uses []*os.File, work func() (T, error)) (T, error) {
	return userfs.Do(s.Alive, s.Files, func() (found T, failed error) {
		if err := holding(uses, func() { found, failed = work() }); err != nil {
			return found, err
		}
		return found, failed
	})
}

// holding fails, without running work, if a file is closed already.
func holding(files []*os.File, work func()) error {
	if len(files) == 0 {
		work()
		return nil
	}
	if files[0] == nil {
		return holding(files[1:], work)
	}
	conn, err := files[0].SyscallConn()
	if err != nil {
		return err
	}
	var inner error
	err = conn.Control(func(uintptr) { inner = holding(files[1:], work) })
	return errors.Join(err, inner)
}
