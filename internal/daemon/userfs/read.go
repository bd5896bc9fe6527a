package userfs

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// ReadSystemFile returns the first MiB of a file such as a container's /etc/hosts, for work that [Do] runs. One that is
// missing, closed to the user or no plain file counts as empty.
func ReadSystemFile(name string) ([]byte, error) {
	const maxSize = 1 << 20
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(file, maxSize))
}
