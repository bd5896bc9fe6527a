//go:build e2e

package conformance

import (
	"encoding/binary"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
)

// address returns a Unix socket's address, which is abstract if the name starts with @.
func address(name string) []byte {
	a := append(binary.NativeEndian.AppendUint16(nil, unix.AF_UNIX), name...)
	if name[0] == '@' {
		a[2] = 0
	}
	return a
}

// to spells bind or connect.
func to(name string, fd int, socket string) sys {
	return call(name, fd, address(socket), len(address(socket)))
}

// message returns a struct mmsghdr, which starts with a struct msghdr.
func message(socket, text string, control []byte) arg {
	vector := arg{Data: words(0, int64(len(text))), Pointers: map[int]arg{0: {Data: []byte(text)}}}
	m := arg{Pointers: map[int]arg{16: vector, 32: {Data: control}}}
	if socket != "" {
		m.Pointers[0] = arg{Data: address(socket)}
	}
	m.Data = words(0, int64(len(m.Pointers[0].Data)), 0, 1, 0, int64(len(control)), 0, 0)
	return m
}

// abstract returns a name that no other test has.
func (s *scene) abstract(name string) string { return "@" + s.Home + "/" + name }

func (p *puppet) socket(kind int) int {
	p.Helper()
	return p.must("socket", unix.AF_UNIX, kind, 0)
}

func (p *puppet) serve(kind int, name string) int {
	p.Helper()
	fd := p.socket(kind)
	p.expect("bind "+name, p.do(to("bind", fd, name)).Errno, 0)
	if kind&^unix.SOCK_NONBLOCK != unix.SOCK_DGRAM {
		p.must("listen", fd, 64)
	}
	return fd
}

func (p *puppet) connect(name string) unix.Errno {
	p.Helper()
	return p.using(call("socket", unix.AF_UNIX, unix.SOCK_STREAM, 0), func(fd int) unix.Errno {
		return p.do(to("connect", fd, name)).Errno
	})
}

// reaches are the ways to reach a socket of each kind.
var reaches = []struct {
	name string
	kind int
	call func(fd int, socket string) sys
}{
	{"stream", unix.SOCK_STREAM, func(fd int, socket string) sys { return to("connect", fd, socket) }},
	{"seqpacket", unix.SOCK_SEQPACKET, func(fd int, socket string) sys { return to("connect", fd, socket) }},
	{"datagram", unix.SOCK_DGRAM, func(fd int, socket string) sys { return to("connect", fd, socket) }},
	{"sendto", unix.SOCK_DGRAM, func(fd int, socket string) sys {
		return call("sendto", fd, "hello", 5, 0, address(socket), len(address(socket)))
	}},
	{"sendmsg", unix.SOCK_DGRAM, func(fd int, socket string) sys {
		return call("sendmsg", fd, message(socket, "hello", nil), 0)
	}},
	{"sendmmsg", unix.SOCK_DGRAM, func(fd int, socket string) sys {
		return call("sendmmsg", fd, message(socket, "hello", nil), 1, 0)
	}},
}

// A policy that lists no socket lets an engine leave more to the kernel.
func TestSockets(t *testing.T)       { each(t, bothWays, func(s *scene) { testSockets(s, false) }) }
func TestListedSockets(t *testing.T) { each(t, mixed, func(s *scene) { testSockets(s, true) }) }

func testSockets(s *scene, listing bool) {
	rules := ""
	if listing {
		rules = fmt.Sprintf("sockets: {allow: [./listed-*, %q]}", s.abstract("listed-*"))
	}
	plain, p := s.unconfined(), s.confined(nil, rules)
	var events []sought
	for _, r := range reaches {
		for _, spell := range []func(string) string{s.path, s.abstract} {
			reach := func(from *puppet, name string) unix.Errno {
				return from.using(call("socket", unix.AF_UNIX, r.kind, 0), func(fd int) unix.Errno {
					return from.do(r.call(fd, name)).Errno
				})
			}
			own := spell("own-" + r.name)
			listed := spell("listed-" + r.name)
			foreign := spell("foreign-" + r.name)
			server := p.serve(r.kind, own)
			s.expect(own, reach(p, own), 0)
			if r.name[:4] == "send" && p.read(server) != "hello" {
				s.Errorf("%s got another message", own)
			}
			s.expect(own+" from outside", reach(plain, own), 0)
			if listing {
				plain.serve(r.kind, listed)
				s.expect(listed, reach(p, listed), 0)
			}
			plain.serve(r.kind, foreign)
			s.expect(foreign+" unconfined", reach(plain, foreign), 0)
			s.expect(foreign, reach(p, foreign), unix.EACCES, unix.EPERM)
			events = append(events, sought{audit.Socket, audit.Deny, "", foreign})

			// The name is the sandbox's only as long as the socket is.
			p.must("close", server)
			_ = os.Remove(own) // an abstract one has no file
			s.Until("the name to be free", func() bool {
				return plain.do(to("bind", plain.socket(r.kind), own)).Errno == 0
			})
			s.expect(own+" in an outsider's hands", reach(p, own), unix.EACCES, unix.EPERM, unix.ECONNREFUSED)
		}
	}

	// Each kind of socket has abstract names of its own.
	p.serve(unix.SOCK_DGRAM, s.abstract("foreign-stream"))
	s.expect("a name that the sandbox has for another kind", p.connect(s.abstract("foreign-stream")),
		unix.EACCES, unix.EPERM)

	s.tree(".", "listed-link -> foreign-stream", "own-link -> own")
	s.expect("through a symlink", p.connect("listed-link"), unix.EACCES)
	p.serve(unix.SOCK_STREAM, "own")
	s.expect("its own through a symlink", p.connect("own-link"), 0)
	s.expect("a missing file", p.connect("missing"), unix.ENOENT)
	s.expect("a missing name", p.connect(s.abstract("missing")), unix.ECONNREFUSED)
	if listing {
		s.expect("link to a listed name", p.try("linkat", cwd, "foreign-stream", cwd, "listed-new", 0), unix.EACCES)
		s.expect("rename to a listed name", p.try("renameat", cwd, "foreign-stream", cwd, "listed-new"), unix.EACCES)
	}
	p.must("renameat", cwd, "foreign-stream", cwd, "own")
	s.expect("renamed over its own", p.connect("own"), unix.EACCES)
	s.recorded(events...)
	passDescriptor(p)
}

func passDescriptor(p *puppet) {
	p.tree(".", "passed")
	pair := p.do(call("socketpair", unix.AF_UNIX, unix.SOCK_STREAM, 0, ints(0, 0))).Args[3].Data
	file := p.must("openat", cwd, "passed", unix.O_RDONLY)
	p.expect("pass a closed descriptor",
		p.try("sendmsg", intAt(pair, 0), message("", "x", unix.UnixRights(999)), 0), unix.EBADF)
	p.must("sendmsg", intAt(pair, 0), message("", "x", unix.UnixRights(file)), 0)
	r := p.do(call("recvmsg", intAt(pair, 4), message("", "?", unix.UnixRights(-1)), 0))
	if text := p.read(intAt(r.Args[1].Pointers[32].Data, unix.SizeofCmsghdr)); text != "passed" {
		p.Errorf("the passed descriptor reads %q", text)
	}
	p.must("shutdown", intAt(pair, 4), unix.SHUT_RDWR)
	p.expect("send to a closed peer",
		p.try("sendmsg", intAt(pair, 0), message("", "x", nil), unix.MSG_NOSIGNAL), unix.EPIPE)
}
