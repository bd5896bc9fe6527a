package proc

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/rawfd"
	"github.com/agentd/agentd/internal/linux/sockdiag"
)

// Peer returns who made a connection to a Unix socket. The process is nil if it cannot be pinned.
func Peer(conn syscall.Conn) (cred unix.Ucred, process *Process, err error) {
	err = rawfd.Use(conn, func(fd int) error {
		peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		if err == nil {
			cred, process = *peer, pinPeer(int(peer.Pid), fd)
		}
		return err
	})
	return cred, process, err
}

func pinPeer(pid, conn int) *Process {
	pidfd, err := unix.GetsockoptInt(conn, unix.SOL_SOCKET, unix.SO_PEERPIDFD)
	if err == nil {
		return FromPidfd(pid, pidfd)
	}
	if !errors.Is(err, unix.ENOPROTOOPT) {
		return nil
	}
	// Kernels before 6.5 give only the peer's number. A process in a sandbox could connect, leave the socket to a
	// child, and exit so that an outsider gets its number. So the process must be seen to hold the other end.
	process, err := Pin(pid)
	if err != nil {
		return nil
	}
	if holds(pid, sockdiag.PeerOf(conn)) {
		return process
	}
	process.Close()
	return nil
}

func holds(pid int, inode uint32) bool {
	fds, _ := Numbers(Path(pid, "fd"))
	return slices.ContainsFunc(fds, func(fd int) bool {
		name, _ := os.Readlink(Path(pid, "fd/"+strconv.Itoa(fd)))
		return name == fmt.Sprintf("socket:[%d]", inode)
	})
}
