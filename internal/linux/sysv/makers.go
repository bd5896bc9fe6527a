package sysv

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

// maxSemaphores is how many of a set are asked for their last user.
const maxSemaphores = 256

// row is a line of a table in /proc/sysvipc, by the names of its columns.
type row map[string]int64

func rowsOf(kind Kind) (rows []row) {
	text, _ := proc.Read("/proc/sysvipc/" + string(kind)) // a kernel without System V IPC has no objects
	header, body, _ := strings.Cut(string(text), "\n")
	names := strings.Fields(header)
	for line := range strings.Lines(body) {
		r := row{}
		values := strings.Fields(line)
		for i := range min(len(names), len(values)) {
			r[names[i]], _ = strconv.ParseInt(values[i], 10, 64) // those that are used are numbers
		}
		rows = append(rows, r)
	}
	return rows
}

// trace says that a process made or used an object, no later than a time in Unix seconds.
type trace struct{ pid, at int64 }

func (r row) traces(kind Kind) (o Object, traces []trace) {
	switch kind {
	case Memory:
		return Object{kind, int(r["shmid"])}, []trace{{r["cpid"], r["ctime"]}}
	case Messages:
		return Object{kind, int(r["msqid"])}, []trace{{r["lspid"], r["stime"]}, {r["lrpid"], r["rtime"]}}
	case Semaphores:
	}
	const getPID = 11
	o = Object{kind, int(r["semid"])}
	for i := range min(r["nsems"], maxSemaphores) {
		pid, _, errno := unix.Syscall(unix.SYS_SEMCTL, uintptr(o.ID), uintptr(i), getPID)
		if errno == 0 {
			traces = append(traces, trace{int64(pid), max(r["otime"], r["ctime"])})
		}
	}
	return o, traces
}

// startedBy reports whether a process is alive, and had started by a time in Unix seconds.
func startedBy(pid, at int64) bool {
	const tick = 10 * time.Millisecond
	var uptime unix.Timespec
	ticks, err := proc.Stat(int(pid), proc.StatStartTime)
	if err != nil || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return false
	}
	started := time.Now().Add(time.Duration(ticks)*tick - time.Duration(uptime.Nano()))
	return started.Unix() <= at+1 // the kernel's stamps lag by a tick
}

// MadeBy returns the objects that a user's tree of processes has made, as far as that can be told. The first process
// is its root. The kernel notes who made shared memory. Of the other kinds it notes only the last users, so one counts
// if it is younger than the tree, and some of those are in the tree and none is alive outside.
func MadeBy(uid uint32, tree []int) (made []Object) {
	for kind := range kinds {
		for _, r := range rowsOf(kind) {
			if r["cuid"] != int64(uid) || !startedBy(int64(tree[0]), r["ctime"]) {
				continue
			}
			o, traces := r.traces(kind)
			traces = slices.DeleteFunc(traces, func(t trace) bool { return !startedBy(t.pid, t.at) })
			outside := slices.ContainsFunc(traces, func(t trace) bool { return !slices.Contains(tree, int(t.pid)) })
			if len(traces) > 0 && !outside {
				made = append(made, o)
			}
		}
	}
	return made
}
