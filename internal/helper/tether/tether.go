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
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/cgroup"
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

// Start starts a tether for the group work, which is still empty. It has the user's rights alone, so
// that the user's own manager can signal it. It starts in the group own, for the caller to move: a
// fork into a group that its user has frozen would stall the daemon.
func Start(program *os.File, tree cgroup.Tree, own, work cgroup.Group, uid, gid uint32) (*proc.Process, error) {
	group, err := os.Open(string(own))
	if err != nil {
		return nil, err
	}
	defer group.Close()
	fd, err := unix.Open(work.File("cgroup.events"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	events := os.NewFile(uintptr(fd), "cgroup.events")
	defer events.Close()
	populated(fd) // each change since the last read wakes a poll
	cmd := &exec.Cmd{
		Path: fmt.Sprint("/proc/self/fd/", programFD), Args: []string{Name, tree.Mount(), tree.Name(work)}, Dir: "/", Env: []string{"GOMAXPROCS=1"},
		ExtraFiles: []*os.File{eventsFD - 3: events, programFD - 3: program},
		SysProcAttr: &syscall.SysProcAttr{
			Setsid: true, UseCgroupFD: true, CgroupFD: int(group.Fd()), Credential: &syscall.Credential{Uid: uid, Gid: gid},
		},
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", Name, err)
	}
	p, err := proc.Pin(cmd.Process.Pid)
	go proc.Reap(cmd)
	return p, err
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
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGABRT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGCONT)
	_ = os.WriteFile("/proc/self/comm", []byte(Name), 0) // for top, which would show a number
	go func() {
		for s := range signals {
			cgroup.Signal(os.Args[1], os.Args[2], s.(unix.Signal))
		}
	}()
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: eventsFD, Events: unix.POLLPRI}}, int(recheck.Milliseconds()))
		if err != unix.EINTR && (err != nil || !populated(eventsFD)) {
			return err
		}
	}
}
