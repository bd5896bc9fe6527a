package server

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/cgroup"
	"github.com/agentd/agentd/internal/proc"
	"github.com/agentd/agentd/internal/sandbox"
	"github.com/agentd/agentd/internal/unixdiag"
)

type peerKey struct{}

// peer is a connection, and the process that made it.
type peer struct {
	*net.UnixConn
	server *Server
	cred   unix.Ucred

	mu      sync.Mutex
	process *proc.Process // nil if it could not be pinned
	closed  bool
}

type peerListener struct {
	*net.UnixListener
	server *Server
}

func (l peerListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		p := &peer{UnixConn: conn, server: l.server}
		if p.identify() == nil && l.server.quotas.connect(p.cred.Uid) {
			l.server.connections.Add(1)
			return p, nil
		}
		if conn.Close(); p.process != nil {
			p.process.Close()
		}
	}
}

func (p *peer) identify() error {
	raw, err := p.SyscallConn()
	if err != nil {
		return err
	}
	var failed error
	err = raw.Control(func(fd uintptr) {
		var cred *unix.Ucred
		if cred, failed = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); failed != nil {
			return
		}
		p.cred = *cred
		if pidfd, err := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PEERPIDFD); err == nil {
			p.process = proc.FromPidfd(int(cred.Pid), pidfd)
		} else if errors.Is(err, unix.ENOPROTOOPT) {
			p.process = pinByNumber(int(cred.Pid), int(fd))
		}
	})
	return errors.Join(err, failed)
}

// pinByNumber is for kernels before 6.5, which give only the peer's number. A process in a sandbox
// could connect, leave the socket to a child, and exit so that an outsider gets its number. So the
// process must be seen to hold the other end.
func pinByNumber(pid, conn int) *proc.Process {
	process, err := proc.Pin(pid)
	if err != nil {
		return nil
	}
	if own, err := unixdiag.Of(conn); err == nil {
		if other, _ := own.Lookup(); holds(pid, other) {
			return process
		}
	}
	process.Close()
	return nil
}

func holds(pid int, inode uint32) bool {
	fds, _ := proc.Numbers(proc.Path(pid, "fd"))
	return slices.ContainsFunc(fds, func(fd int) bool {
		name, _ := os.Readlink(proc.Path(pid, "fd/"+strconv.Itoa(fd)))
		return name == fmt.Sprintf("socket:[%d]", inode)
	})
}

// caller is asked for each request, since a process can be confined after it has connected. The
// agent has its owner's uid, so the uid alone proves nothing.
func (p *peer) caller() (sandbox.Caller, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	confined, err := cgroup.Confined(int(p.cred.Pid))
	switch {
	case err != nil || p.process == nil || !p.process.Alive():
		return sandbox.Caller{}, api.Forbidden.Errorf("agentd cannot see the process that connected; it has ended, or is in another pid namespace")
	case confined:
		return sandbox.Caller{}, api.Forbidden.Errorf("nothing inside a sandbox may control agentd")
	}
	return sandbox.Caller{PID: int(p.cred.Pid), UID: p.cred.Uid, GID: p.cred.Gid}, nil
}

func (p *peer) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		if p.closed = true; p.process != nil {
			p.process.Close()
			p.process = nil
		}
		p.server.quotas.disconnect(p.cred.Uid)
		p.server.lastUse.Store(time.Now().UnixNano())
		p.server.connections.Add(-1)
	}
	return p.UnixConn.Close()
}
