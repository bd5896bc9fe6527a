package attach

import (
	"fmt"
	"net/netip"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/enter/inject"
	"github.com/agentd/agentd/internal/helper/broker"
)

// socket is what a socket was when its process was stopped. The zero value is one that could not
// be examined, and is replaced like any other that is not known to be harmless.
type socket struct {
	family, kind int
	listening    bool
	unused       bool // TCP that has never been connected
	local, peer  unix.Sockaddr
	options      map[option]int
	timeout      *unix.Timeval // for receiving
}

type option struct{ level, name int }

// keptOptions pass to a socket that carries on. Setting them takes no privilege.
var keptOptions = []option{
	{unix.SOL_SOCKET, unix.SO_REUSEADDR}, {unix.SOL_SOCKET, unix.SO_REUSEPORT}, {unix.SOL_SOCKET, unix.SO_BROADCAST},
	{unix.IPPROTO_IPV6, unix.IPV6_V6ONLY}, {unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO},
	{unix.IPPROTO_IP, unix.IP_PKTINFO},
}

func (t *target) examine(f *file, notify broker.Notifier) *socket {
	s := &socket{}
	f.socket = s
	fd, err := t.handle.File(f.number)
	if err != nil {
		return s
	}
	defer unix.Close(fd)
	s.family, _ = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	s.kind, _ = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	accepting, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
	s.listening = accepting != 0
	s.local, _ = unix.Getsockname(fd)
	s.peer, _ = unix.Getpeername(fd)
	if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
		s.unused = info.State == unix.BPF_TCP_CLOSE && info.Segs_out == 0 && info.Segs_in == 0
	}
	if s.isUDP() {
		s.options = map[option]int{}
		for _, o := range keptOptions {
			if value, err := unix.GetsockoptInt(fd, o.level, o.name); err == nil {
				s.options[o] = value
			}
		}
		s.timeout, _ = unix.GetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO)
	}
	if name := describe(s.local); s.family == unix.AF_UNIX && name != "" && s.peer == nil {
		t.claim(fd, name, notify)
	}
	return s
}

// claim tells the engine that a bound Unix socket is the sandbox's own. If that fails, it counts as an outsider's.
func (t *target) claim(fd int, name string, notify broker.Notifier) {
	const openSocketFile = unix.SIOCPROTOPRIVATE // SIOCUNIXFILE
	switch {
	case t.job.Claimer != nil:
		_ = t.job.Claimer.Claim(fd)
	case strings.HasPrefix(name, "@"):
		_ = notify.Bound(fd)
	default:
		if file, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), openSocketFile, 0); errno == 0 {
			_ = notify.Bound(int(file))
			unix.Close(int(file))
		}
	}
}

func describe(a unix.Sockaddr) string {
	switch a := a.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port)).String()
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port)).String()
	case *unix.SockaddrUnix:
		if a.Name != "@" { // which is how x/sys spells no name
			return a.Name
		}
	}
	return ""
}

func (s *socket) isIP() bool { return s.family == unix.AF_INET || s.family == unix.AF_INET6 }

func (s *socket) isUDP() bool { return s.isIP() && s.kind == unix.SOCK_DGRAM }

// replaceSockets swaps every network socket but the listeners for one made inside the sandbox. A
// socket keeps the cgroup that it was made in, and could be connected anew past the network rules.
// To its program a connection seems to have been closed by the peer, and clients reconnect.
// The Unix connections that the policy refuses go the same way.
func (t *target) replaceSockets(c *inject.Caller) {
	for i := range t.files {
		f := &t.files[i]
		s := f.socket
		if s == nil || s.family == unix.AF_UNIX && f.fate != closed || s.family == unix.AF_NETLINK ||
			s.listening && s.isIP() {
			continue
		}
		// Also for a Unix stream, since only TCP reads as closed without ever having been connected.
		family, kind := uint64(unix.AF_INET), uint64(unix.SOCK_STREAM)
		datagrams := s.isUDP() || s.family == unix.AF_UNIX && s.kind == unix.SOCK_DGRAM
		if s.isIP() || datagrams {
			family = uint64(s.family)
		}
		if datagrams {
			kind = unix.SOCK_DGRAM
		}
		fresh := c.Call("make a socket", unix.SYS_SOCKET, family, kind|f.flags()&unix.O_NONBLOCK)
		if !datagrams && !s.unused {
			t.withFile(c, fresh, func(fd int) error {
				_ = unix.Shutdown(fd, unix.SHUT_RDWR) // it says ENOTCONN, but reads return end-of-file from now on
				return nil
			})
		}
		// epoll watches files, not numbers. Left alone it would never report the new socket, and
		// libuv aborts when it finds its entry gone.
		watches := t.watchesOf(f)
		for _, w := range watches {
			// It fails if another process that shares the epoll has had its turn.
			c.Try(unix.SYS_EPOLL_CTL, w.epoll, unix.EPOLL_CTL_DEL, uint64(f.number))
		}
		c.Call("replace a socket", unix.SYS_DUP3, fresh, uint64(f.number), f.flags()&unix.O_CLOEXEC)
		c.Call("close", unix.SYS_CLOSE, fresh)
		for _, w := range watches {
			c.Write(t.scratch, unsafe.Slice((*byte)(unsafe.Pointer(&w.event)), unsafe.Sizeof(w.event)))
			// Likewise, or if the epoll is open twice in this process.
			c.Try(unix.SYS_EPOLL_CTL, w.epoll, unix.EPOLL_CTL_ADD, uint64(f.number), t.scratch)
		}
	}
}

type watch struct {
	epoll uint64
	event unix.EpollEvent
}

func (t *target) watchesOf(f *file) (watches []watch) {
	for _, epoll := range t.files {
		if epoll.name != "anon_inode:[eventpoll]" {
			continue
		}
		for line := range strings.Lines(string(epoll.info)) {
			var number, position int
			var data, inode uint64
			w := watch{epoll: uint64(epoll.number)}
			_, err := fmt.Sscanf(line, "tfd: %d events: %x data: %x pos:%d ino:%x",
				&number, &w.event.Events, &data, &position, &inode)
			if err == nil && number == f.number && inode == f.info.Number("ino", 10) {
				w.event.Fd, w.event.Pad = int32(data), int32(data>>32)
				watches = append(watches, w)
			}
		}
	}
	return watches
}

// reopenDatagrams gives the new UDP sockets their old options and addresses, now that those are free. Each
// datagram is judged as it is sent, so they can simply carry on. One that cannot be given its
// address stays unbound.
func reopenDatagrams(targets []*target) {
	for _, t := range targets {
		for _, f := range t.files {
			if t.ended || f.socket == nil || !f.socket.isUDP() {
				continue
			}
			fd, err := t.handle.File(f.number)
			if err != nil {
				continue
			}
			for o, value := range f.socket.options {
				_ = unix.SetsockoptInt(fd, o.level, o.name, value)
			}
			_ = unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, f.socket.timeout)
			if !strings.HasSuffix(describe(f.socket.local), ":0") {
				_ = unix.Bind(fd, f.socket.local)
			}
			if f.socket.peer != nil {
				_ = unix.Connect(fd, f.socket.peer)
			}
			unix.Close(fd)
		}
	}
}
