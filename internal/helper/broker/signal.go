package broker

import (
	"cmp"
	"errors"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/policy"
)

// kernelMaySignal reports whether the Landlock scope for signals is exactly the sandbox. Otherwise the broker
// sends signals between processes, and they carry its pid.
func (c *call) kernelMaySignal() bool { return c.domain.HoldsSignals() && c.domains.Load() == 1 }

// refuseProcess records a refusal to act on pid, which is a process group if it is negative.
func (c *call) refuseProcess(op string, pid int, detail string, quiet bool) error {
	facts, exists := verdict.Process(op, pid, detail)
	if !exists {
		return unix.ESRCH
	}
	facts.Quiet = quiet
	c.record(facts)
	return unix.EPERM
}

// refuseSignal keeps signal 0 quiet, since it only asks whether a process exists.
func (c *call) refuseSignal(pid, signal int) error {
	return c.refuseProcess("signal", pid, verdict.SignalName(signal), signal == 0)
}

func (c *call) fetchInfo(address uint64) (info *unix.Siginfo, err error) {
	err = c.fetch(func(f *fetcher) {
		f.caller()
		if address != 0 {
			info = new(unix.Siginfo)
			f.read(address, memory(info))
		}
	})
	return info, err
}

func (c *call) kill() (int, error) {
	pid, signal := c.int(0), c.int(1)
	if pid > 0 {
		return 0, c.signalProcess(pid, signal, 0)
	}
	t, err := c.identify()
	switch {
	case err != nil:
		return 0, err
	case t.nested && pid != 0: // its numbers reach only into its own namespace
		return 0, errContinue
	case pid == 0:
		if pid, err = unix.Getpgid(t.pid); err != nil {
			return 0, err
		}
		return 0, c.signalGroup(pid, signal, true)
	case pid == -1:
		return 0, c.signalGroup(0, signal, true)
	}
	return 0, c.signalGroup(c.hostGroup(-pid), signal, true)
}

func (c *call) signalProcess(number, signal int, infoAt uint64) error {
	info, err := c.fetchInfo(infoAt)
	pid := c.hostPID(number)
	switch {
	case err != nil:
		return err
	case pid <= 0 || pid == c.task.pid || c.task.nested: // an error, or no number that an outsider could get
		return errContinue
	case !c.inside(pid):
		return c.refuseSignal(pid, signal)
	case c.kernelMaySignal():
		return errContinue
	}
	return c.sendSignal(pid, signal, info)
}

// sendSignal pins the process before it checks it, so that the signal cannot reach a successor.
func (c *call) sendSignal(pid, signal int, info *unix.Siginfo) error {
	pidfd, err := unix.Open(proc.Path(pid, ""), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return unix.ESRCH
	}
	defer unix.Close(pidfd)
	if !c.inside(pid) {
		return unix.ESRCH
	}
	return unix.PidfdSendSignal(pidfd, c.asFromInside(pid, signal), info, 0)
}

// asFromInside returns the signal that does to a process what this one would from inside its container. There the first
// process can be neither killed nor stopped.
func (c *call) asFromInside(pid, signal int) unix.Signal {
	if s := unix.Signal(signal); s != unix.SIGKILL && s != unix.SIGSTOP || !c.isInit(pid) {
		return s
	}
	return 0
}

// signalGroup signals the sandbox's share of a process group, or for group 0 all of the sandbox but
// the caller. The group may hold outsiders: agentctl and the rest of its pipeline.
func (c *call) signalGroup(group, signal int, mayContinue bool) error {
	const rounds = 8 // to catch up with forks, for the signals that stop them
	seen, sent := map[int]bool{}, false
	for round, more := 0, true; more && round < rounds; round++ {
		members, err := c.members(procsFD)
		if err != nil {
			return err
		}
		more = false
		for _, pid := range members {
			pgid, _ := unix.Getpgid(pid)
			if seen[pid] || group != 0 && pgid != group || group == 0 && (pid == c.task.pid || c.isInit(pid)) {
				continue
			}
			if mayContinue && c.kernelMaySignal() {
				return errContinue
			}
			seen[pid], more = true, signal == int(unix.SIGKILL) || signal == int(unix.SIGSTOP)
			err := c.sendSignal(pid, signal, nil)
			if errors.Is(err, unix.EINVAL) {
				return err
			}
			sent = sent || err == nil
		}
	}
	switch {
	case sent:
		return nil
	case group <= 1 || unix.Kill(-group, 0) == unix.ESRCH:
		return unix.ESRCH
	case c.inside(group): // it has exited, and is not yet reaped
		return nil
	}
	return c.refuseSignal(-group, signal)
}

// signalThread handles the calls that name a thread; process is 0 for tkill.
func (c *call) signalThread(process, thread, signal int, infoAt uint64) error {
	info, err := c.fetchInfo(infoAt)
	if err != nil {
		return err
	}
	if thread <= 0 || thread == c.task.insideTID || process == c.task.insidePID || c.task.nested {
		return errContinue
	}
	process, thread = c.hostPID(process), c.hostPID(thread)
	switch {
	case !c.inside(thread):
		return c.refuseSignal(thread, signal)
	case c.kernelMaySignal():
		return errContinue
	}
	status, err := proc.ReadStatus(thread)
	if err != nil || process != 0 && process != status.Int("Tgid") {
		return unix.ESRCH
	}
	process = status.Int("Tgid")
	switch {
	case process == c.task.pid: // musl signals its own threads with tkill, and checks that the signal came from within
		return errContinue
	case info == nil:
		return unix.Tgkill(process, thread, c.asFromInside(process, signal))
	}
	return errorOf(unix.Syscall6(unix.SYS_RT_TGSIGQUEUEINFO, uintptr(process), uintptr(thread),
		uintptr(c.asFromInside(process, signal)), uintptr(unsafe.Pointer(info)), 0, 0))
}

func (c *call) signalPidfd() (int, error) {
	const toGroup = 1 << 2 // PIDFD_SIGNAL_PROCESS_GROUP
	signal, flags := c.int(1), c.int(3)
	info, err := c.fetchInfo(c.Args[2])
	if err != nil {
		return 0, err
	}
	if c.int(0) < 0 && flags&toGroup == 0 {
		return 0, errContinue // PIDFD_SELF, or an error
	}
	var pidfd int
	if err := c.fetch(func(f *fetcher) { pidfd = f.file(c.int(0)) }); err != nil {
		return 0, err
	}
	about, _ := os.ReadFile(proc.File("self/fdinfo/") + strconv.Itoa(pidfd))
	pid := proc.Status(about).Int("Pid")
	if path, _ := c.pathOf(pidfd); path != "" {
		number, _ := processOf(path) // a process's folder in /proc serves as a pidfd too
		pid = c.hostPID(number)
	}
	switch {
	case pid == 0:
		err := unix.PidfdSendSignal(pidfd, 0, nil, 0) // only for its error
		return 0, cmp.Or[error](err, unix.EPERM)
	case flags&toGroup != 0:
		return 0, c.signalGroup(pid, signal, false)
	case !c.inside(pid):
		return 0, c.refuseSignal(pid, signal)
	case c.kernelMaySignal():
		return 0, errContinue
	}
	return 0, unix.PidfdSendSignal(pidfd, c.asFromInside(pid, signal), info, flags)
}

// setOwner handles the four ways to choose who gets a descriptor's signals. A process group may
// come to hold outsiders, so only a process or a thread can be chosen.
func (c *call) setOwner() (int, error) {
	const process, group = 1, 2 // F_OWNER_PID, F_OWNER_PGRP
	owner := struct{ kind, pid int32 }{process, int32(c.Args[2])}
	var fd int
	err := c.fetch(func(f *fetcher) {
		fd = f.file(c.int(0))
		switch c.int(1) {
		case unix.F_SETOWN:
		case unix.F_SETOWN_EX:
			f.read(c.Args[2], memory(&owner))
		default:
			f.read(c.Args[2], memory(&owner.pid))
		}
	})
	if owner.kind == group {
		owner.pid = -max(owner.pid, -owner.pid)
	}
	if err != nil {
		return 0, err
	}
	owner.pid = int32(c.hostPID(int(owner.pid)))
	if owner.pid < 0 || owner.pid > 0 && !c.inside(int(owner.pid)) {
		return 0, c.refuseProcess("signal", int(owner.pid), "as a descriptor's owner", false)
	}
	return 0, errorOf(unix.Syscall(unix.SYS_FCNTL, uintptr(fd), unix.F_SETOWN_EX, uintptr(unsafe.Pointer(&owner))))
}

// setAsync handles the two ways to turn a descriptor's signals on. A terminal would choose their
// receiver by itself: whichever process group is in the foreground.
func (c *call) setAsync() (int, error) {
	var fd int
	on := int32(1)
	err := c.fetch(func(f *fetcher) {
		fd = f.file(c.int(0))
		if c.int(1) == setAsync {
			f.read(c.Args[2], memory(&on))
		}
	})
	if err != nil {
		return 0, err
	}
	if _, notTerminal := unix.IoctlGetTermios(fd, unix.TCGETS); notTerminal == nil && on != 0 {
		c.record(audit.Decided(audit.Process, "signal", "a terminal's foreground group", mayHoldOutsiders))
		return 0, unix.EPERM
	}
	if c.int(1) == setAsync {
		return 0, unix.IoctlSetPointerInt(fd, setAsync, int(on))
	}
	return unix.FcntlInt(uintptr(fd), unix.F_SETFL, c.int(2))
}

var mayHoldOutsiders = policy.Guard("processes", "The group may hold processes outside the sandbox.")

// otherProcess handles a call whose argument is the process to act on. The argument is a number, so
// it cannot change; only an outsider that is born with that very number in the instant before the
// call continues could be touched.
func otherProcess(op string, arg int) handler {
	return func(c *call) (int, error) {
		t, err := c.identify()
		if pid := c.hostPID(c.int(arg)); err == nil && pid > 0 && !t.nested && !c.inside(pid) {
			err = c.refuseProcess(op, pid, "", false)
		}
		return 0, cmp.Or(err, errContinue)
	}
}

// manyProcesses refuses to reschedule a whole process group, or all of a user's processes.
func manyProcesses(c *call) (int, error) {
	c.record(audit.Decided(audit.Process, "schedule", "a group of processes", mayHoldOutsiders))
	return 0, unix.EPERM
}
