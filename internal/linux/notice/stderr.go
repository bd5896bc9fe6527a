package notice

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/text"
)

var streamName = text.LazyRegexp(`^(pipe:\[\d+\]|socket:\[\d+\]|/dev/pts/\d+)$`)

// ToStderr shows one line on a stopped process's standard error, if that is a pipe, a socket or a terminal. What root
// writes to a file could mean more than what the process does.
func ToStderr(p *proc.Process, line string) {
	if name, _ := os.Readlink(proc.Path(p.PID, "fd/2")); !streamName().MatchString(name) {
		return
	}
	fd, err := p.File(unix.Stderr)
	if err != nil {
		return
	}
	message := []byte("agentd: " + text.Line(line) + "\n")
	written := make(chan struct{})
	go func() {
		defer close(written)
		defer unix.Close(fd)
		if isStream(fd) {
			_, _ = unix.Write(fd, message)
		}
	}()
	select { // a runtime stops reading when the process ends, but a full pipe must not keep that alive
	case <-written:
	case <-time.After(time.Second):
	}
}

func isStream(fd int) bool {
	var system unix.Statfs_t
	if unix.Fstatfs(fd, &system) != nil {
		return false
	}
	if system.Type == unix.SOCKFS_MAGIC {
		family, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
		kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
		return err == nil && family == unix.AF_UNIX && kind != unix.SOCK_DGRAM
	}
	return system.Type == unix.PIPEFS_MAGIC || system.Type == unix.DEVPTS_SUPER_MAGIC
}
