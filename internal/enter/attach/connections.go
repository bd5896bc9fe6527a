package attach

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/advise/sensitive"
	"github.com/agentd/agentd/internal/linux/sockdiag"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// A policy is asked about a Unix socket when a process connects to it, and never again. So the
// connections that a tree has already are judged here.

// connection is a descriptor that is connected to a Unix socket with a name.
type connection struct {
	holder *target
	file   *file
	// local and peer are the names of the two ends. An accepted connection has its listener's.
	local, peer string
	// peerInode is 0 until the server has accepted.
	peerInode uint64
	serverPID int
}

// unixSockets is what a stopped tree has of them.
type unixSockets struct {
	connections []connection
	inodes      map[uint64]bool
	// bound has the names at which the tree can be reached.
	bound map[string]bool
}

// judgeConnections marks the connections to be closed, or says why the tree cannot be confined.
// It changes nothing.
func judgeConnections(job *Job, targets []*target) error {
	found := unixSockets{inodes: map[uint64]bool{}, bound: map[string]bool{}}
	if err := each(targets, found.addProcess); err != nil {
		return err
	}
	// Most trees have no connection to judge.
	compile := sync.OnceValues(func() (*policy.Policy, error) { return policy.Compile(job.Rules) })
	for _, c := range found.connections {
		// The caller's own connection to the daemon stays, for the answer.
		awaitsAnswer := c.holder.PID == job.Caller && c.serverPID == job.Owner.Daemon
		if c.holder.ended || awaitsAnswer || found.servesItself(c) {
			continue
		}
		rules, err := compile()
		if err != nil {
			return err
		}
		allowed, err := job.mayConnect(rules, c.peer)
		if err != nil {
			return err
		}
		if allowed {
			continue
		}
		if err := c.refuse(); err != nil {
			return err
		}
	}
	return nil
}

func (u *unixSockets) addProcess(t *target) error {
	for i := range t.files {
		f := &t.files[i]
		if !strings.HasPrefix(f.name, "socket:") {
			continue
		}
		if err := u.add(t, f); err != nil {
			return fmt.Errorf("examine descriptor %d of process %d: %w", f.number, t.PID, err)
		}
	}
	return nil
}

func (u *unixSockets) add(t *target, f *file) error {
	fd, err := t.handle.File(f.number)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	family, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	if err != nil || family != unix.AF_UNIX {
		return err
	}
	u.inodes[f.info.Number("ino", 10)] = true
	local, err := unix.Getsockname(fd)
	if err != nil {
		return err
	}
	peer, err := unix.Getpeername(fd)
	if errors.Is(err, unix.ENOTCONN) {
		if name := describe(local); name != "" {
			u.bound[name] = true
		}
		return nil
	}
	if err != nil || describe(peer) == "" || hungUp(fd) {
		return err
	}
	server, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return err
	}
	id, err := sockdiag.UnixOf(fd)
	if err != nil {
		return err
	}
	peerInode, _ := id.Lookup()
	u.connections = append(u.connections, connection{
		holder: t, file: f, local: describe(local), peer: describe(peer),
		peerInode: uint64(peerInode), serverPID: int(server.Pid),
	})
	return nil
}

// hungUp reports whether a connection is over in both directions.
func hungUp(fd int) bool {
	state := []unix.PollFd{{Fd: int32(fd)}}
	_, err := unix.Poll(state, 0)
	return err == nil && state[0].Revents&unix.POLLHUP != 0
}

// servesItself reports whether the server's end of a connection is in the tree. The inode tells
// where it is known, since an outsider can bind a name again that the tree once had.
func (u *unixSockets) servesItself(c connection) bool {
	switch {
	case u.bound[c.local]:
		return true
	case c.peerInode != 0:
		return u.inodes[c.peerInode]
	}
	return u.bound[c.peer]
}

// mayConnect reports whether the policy would let the tree make a connection anew. A name that was
// relative to the server's folder cannot be judged, and is not allowed.
func (j *Job) mayConnect(rules *policy.Policy, name string) (allowed bool, err error) {
	if strings.HasPrefix(name, "@") {
		return rules.AbstractSocket(name).Allowed, nil
	}
	if !path.IsAbs(name) {
		return rules.AuditOnly, nil
	}
	err = j.asUser(func() {
		allowed = rules.File(policy.Connect, glob.Resolve(name)).Allowed
	})
	return allowed, err
}

// refuse deals with a connection that the policy would refuse. It is closed, unless that would not
// be enough or would kill the process.
func (c connection) refuse() error {
	name := text.UTF8(c.peer)
	// Such a server goes on with what it was given, such as the rest of an agent's turn.
	if power := sensitive.Socket(c.peer); power != "" {
		return fmt.Errorf("process %d is connected to %s, which the policy refuses. %s End that connection, or %s",
			c.holder.PID, name, power, useRun)
	}
	switch {
	case isJournalStream(c):
		c.file.fate = reported
	case c.file.number <= unix.Stderr:
		return fmt.Errorf("the standard input or output of process %d is a connection to %s, "+
			"which the policy refuses; %s", c.holder.PID, name, useRun)
	default:
		c.file.fate = closed
	}
	return nil
}

// isJournalStream recognises the output of a systemd service, which only ever leads into the log.
// Only root can bind a name in that folder.
func isJournalStream(c connection) bool {
	matches, _ := path.Match("/run/systemd/journal*/stdout", c.peer) // the pattern is valid
	return matches
}
