// Package notice tells a person, at their terminal, why their program has stopped. It gives up at any obstacle and
// never waits, since the log has the event.
package notice

import (
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/text"
)

// Terminal is a pseudo-terminal of the host's.
type Terminal struct {
	Path  string
	Owner uint32
	// FileSystem, unless it is 0, tells the terminal from one of the same number in a container.
	FileSystem uint64
}

var terminalPath = regexp.MustCompile(`^/dev/pts/\d+$`)

// Write shows one line, unless the path leads to anything else than that terminal.
func (t Terminal) Write(line string) {
	isIt := func(stat *unix.Stat_t) bool {
		return stat.Uid == t.Owner && (t.FileSystem == 0 || stat.Dev == t.FileSystem)
	}
	var stat unix.Stat_t
	if !terminalPath.MatchString(t.Path) || unix.Lstat(t.Path, &stat) != nil || !isIt(&stat) {
		return
	}
	fd, err := unix.Open(t.Path, unix.O_WRONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	if unix.Fstat(fd, &stat) == nil && isIt(&stat) {
		_, _ = unix.Write(fd, []byte("\r\nagentd: "+text.Line(line)+"\r\n")) // the cursor may be anywhere
	}
}
