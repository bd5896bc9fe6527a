package server

import (
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

// peer is a connection, and the process that made it.
type peer struct {
	*net.UnixConn
	cred unix.Ucred
	// disconnect gives the connection back to its user's quota. It may be called twice.
	disconnect func()

	mu      sync.Mutex
	process *proc.Process // nil if it could not be pinned
}

// peerListener drops the connections that are over their user's quota.
type peerListener struct {
	*net.UnixListener
	quotas *quotas
}

func (l peerListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		p := &peer{UnixConn: conn, disconnect: func() {}}
		p.cred, p.process, err = proc.Peer(conn)
		if err == nil && l.quotas.connect(p.cred.Uid) {
			p.disconnect = sync.OnceFunc(func() { l.quotas.disconnect(p.cred.Uid) })
			return p, nil
		}
		p.Close()
	}
}

// alive reports whether the process that connected still runs, and so still has its pid.
func (p *peer) alive() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.process != nil && p.process.Alive()
}

// sharesPIDs reports whether the process that connected is known to number processes as agentd does.
func (p *peer) sharesPIDs() bool {
	ours, err := os.Stat("/proc/self/ns/pid")
	if err != nil {
		return false
	}
	theirs, err := os.Stat(proc.Path(int(p.cred.Pid), "ns/pid"))
	return err == nil && os.SameFile(ours, theirs) && p.alive()
}

func (p *peer) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.process != nil {
		p.process.Close()
		p.process = nil
	}
	p.disconnect()
	return p.UnixConn.Close()
}
