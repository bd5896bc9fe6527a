package relay

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/linux/rawfd"
)

// daemon is the process that made a connection. The connection can outlive it, since it is lent to the process that
// attaches a tree. Nobody would read an event that was sent then.
type daemon struct {
	// process is nil if it could not be pinned, as in another pid namespace. It then counts as alive.
	process *proc.Process
	missing bool
}

func daemonOf(conn *net.UnixConn) daemon {
	var d daemon
	err := rawfd.Use(conn, func(fd int) error {
		peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		if err != nil {
			return err
		}
		d.process, err = proc.Pin(int(peer.Pid))
		return err
	})
	d.missing = errors.Is(err, unix.ESRCH)
	return d
}

func (d daemon) hasDied() bool { return d.missing || d.process != nil && !d.process.Alive() }

func (d daemon) release() {
	if d.process != nil {
		d.process.Close()
	}
}
