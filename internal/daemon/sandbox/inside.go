package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/netutil"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/proc"
)

const maxOwnConnections, maxOwnRate = 32, 200 // at once, and calls a second

// OwnConn is a connection from inside a sandbox.
type OwnConn struct {
	net.Conn
	Sandbox *Sandbox
}

// OwnConns delivers the connections to all sandboxes' own sockets.
func (m *Manager) OwnConns() <-chan OwnConn { return m.ownConns }

// listenInside opens the sandbox's own socket. It is abstract, so that it needs no folder and leaves
// nothing behind; anyone can connect to such a socket, so the peer's cgroup is what counts.
func (s *Sandbox) listenInside() error {
	var socket *net.UnixListener
	err := s.spaces.OnNetwork(func() (err error) {
		socket, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: api.OwnSocket(s.record.ID)})
		return err
	})
	if err != nil {
		return fmt.Errorf("open the sandbox's own socket: %w", err)
	}
	listener := netutil.LimitListener(membersOnly{socket, s}, maxOwnConnections)
	s.cleanups = append(s.cleanups, func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				time.Sleep(100 * time.Millisecond) // out of descriptors
				continue
			}
			s.m.ownConns <- OwnConn{conn, s}
		}
	}()
	return nil
}

type membersOnly struct {
	*net.UnixListener
	s *Sandbox
}

func (l membersOnly) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		if l.s.madeConnection(conn) {
			return conn, nil
		}
		conn.Close()
	}
}

// madeConnection reports whether the peer is one of the sandbox's processes, or its broker.
func (s *Sandbox) madeConnection(conn *net.UnixConn) bool {
	cred, peer, err := proc.Peer(conn)
	if err != nil {
		return false
	}
	if peer == nil { // before Linux 6.5, and a broker has closed its copy of the socket by now
		brokers, _ := s.groups.broker.Processes()
		return slices.Contains(brokers, int(cred.Pid))
	}
	defer peer.Close()
	group := proc.Cgroup(peer.PID)
	inside := group == s.m.tree.Name(s.groups.work) || strings.HasPrefix(group, s.m.tree.Name(s.groups.all)+"/")
	return inside && cred.Uid == s.record.User.UID && peer.Alive()
}

// Admit makes a call from inside wait for the sandbox's own rate.
func (s *Sandbox) Admit(ctx context.Context) error { return s.ownRate.Wait(ctx) }
