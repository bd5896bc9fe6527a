// Package tether keeps an attached tree within reach of the unit that it came from.
//
// A service manager stops a unit by signalling what is in its cgroup, and an attached tree has left
// that. So a process stays behind in its place. It passes signals on, and lives as long as the tree;
// when it is killed, the broker kills the tree. That honours the unit's KillMode= and time-outs, under
// the system's manager and under a user's, and needs no daemon.
package tether

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/helper"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/internal/linux/proc"
)

// Name is the argv[0] under which the broker's program runs as a tether.
const Name = "agentd-tether"

const (
	eventsFD  = 3 // the tree's cgroup.events
	programFD = 4
	// recheck bounds the life of a tether whose cgroup was removed unused, which wakes nobody.
	recheck = 10 * time.Minute
)

// Config is what a tether is started with.
type Config struct {
	// Mount is where the cgroups are mounted, and Work the folder of the tree's, which is still empty.
	Mount, Work string
	// Own is the cgroup folder that it starts in, for the caller to move it from. A fork into the unit's cgroup would
	// stall the daemon if its user had frozen that.
	Own string
	// UID and GID are the user's. It has that user's rights alone, so that the user's own manager can signal it.
	UID, GID uint32
}

// Start starts a tether from the broker's program, and returns its pid.
func (c Config) Start(program *os.File) (int, error) {
	fd, err := unix.Open(filepath.Join(c.Work, "cgroup.events"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	events := os.NewFile(uintptr(fd), "cgroup.events")
	defer events.Close()
	populated(fd) // each change since the last read wakes a poll
	files := []*os.File{eventsFD: events, programFD: program}
	cmd := &exec.Cmd{
		Args: []string{Name, c.Mount, strings.TrimPrefix(c.Work, c.Mount)}, Env: []string{"GOMAXPROCS=1"},
		ExtraFiles: files[helper.FirstFD:],
	}
	stdin, err := helper.Start(program, c.Own, &identity.User{UID: c.UID, GID: c.GID}, cmd)
	if err != nil {
		return 0, fmt.Errorf("start %s: %w", Name, err)
	}
	stdin.Close()
	return cmd.Process.Pid, nil
}

func populated(events int) bool {
	text := make([]byte, 128)
	n, err := unix.Pread(events, text, 0)
	return err == nil && bytes.Contains(text[:n], []byte("populated 1"))
}

// Main runs a tether until its tree has ended.
func Main() error {
	if len(os.Args) != 3 {
		return errors.New("a tether is started by agentd, not by hand")
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals,
		unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGABRT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGCONT)
	helper.ShowName()
	go func() {
		for s := range signals {
			proc.SignalCgroup(os.Args[1], os.Args[2], s.(unix.Signal))
		}
	}()
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: eventsFD, Events: unix.POLLPRI}}, int(recheck.Milliseconds()))
		if err != unix.EINTR && (err != nil || !populated(eventsFD)) {
			return err
		}
	}
}
