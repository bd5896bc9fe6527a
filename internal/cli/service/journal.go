// Package service keeps a command part of its systemd unit. systemd and journald tell a unit's processes by their
// cgroup, which a sandbox has left. agentctl has not, so it speaks for the command.
package service

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/cli/stdio"
)

const journalVariable = "JOURNAL_STREAM"

// RelayJournal has agentctl write what its command writes to the journal. It returns nil if neither standard output
// nor standard error leads there.
func RelayJournal() (*stdio.Diversion, error) {
	var streams []int
	for _, fd := range []int{unix.Stdout, unix.Stderr} {
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && fmt.Sprintf("%d:%d", stat.Dev, stat.Ino) == os.Getenv(journalVariable) {
			streams = append(streams, fd)
		}
	}
	if len(streams) == 0 {
		return nil, nil
	}
	// A program that finds it may turn to the journal's own socket, which a sandbox cannot reach.
	if err := os.Unsetenv(journalVariable); err != nil {
		return nil, err
	}
	return stdio.Divert(stdio.Copy, streams...)
}
