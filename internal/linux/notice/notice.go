// Package notice tells a person, at their terminal, why their program has stopped. It may give up, since the log has
// the event, and never makes its caller wait.
package notice

import (
	"errors"
	"regexp"
	"time"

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

// writers bounds the lines that wait for a terminal.
var writers = make(chan struct{}, 64)

// Write shows one line soon, unless the path leads to anything else than that terminal.
func (t Terminal) Write(line string) {
	select {
	case writers <- struct{}{}:
		go func() {
			t.write([]byte("\r\nagentd: " + text.Line(line) + "\r\n")) // the cursor may be anywhere
			<-writers
		}()
	default:
	}
}

func (t Terminal) write(rest []byte) {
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
	if unix.Fstat(fd, &stat) != nil || !isIt(&stat) {
		return
	}
	// A terminal takes one writer at a time, and the shell is just now saying that the process was killed.
	const tries, pause = 100, 10 * time.Millisecond
	for range tries {
		n, err := unix.Write(fd, rest)
		rest = rest[max(n, 0):]
		if len(rest) == 0 || err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return
		}
		time.Sleep(pause)
	}
}
