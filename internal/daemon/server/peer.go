package server

import (
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/sandbox"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/proc"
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
		if p.cred, p.process, err = proc.Peer(conn); err == nil && l.server.quotas.connect(p.cred.Uid) {
			l.server.connections.Add(1)
			return p, nil
		}
		if conn.Close(); p.process != nil {
			p.process.Close()
		}
	}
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
