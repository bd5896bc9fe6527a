package proxy

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"
)

var errOnlyLooking = errors.New("the hello has been read")

// sorter accepts only the TLS connections that ask for a registry. One for another site at the same address has
// passed the kernel's name check, and is joined to that server unread.
type sorter struct {
	*listener
	registry *registry
	ours     chan net.Conn
	failed   chan error
}

func newSorter(l *listener, g *registry) *sorter {
	s := &sorter{listener: l, registry: g, ours: make(chan net.Conn), failed: make(chan error)}
	go func() {
		for {
			if conn, err := l.Accept(); err != nil {
				s.failed <- err // the server decides whether to go on
			} else {
				go s.sort(conn)
			}
		}
	}()
	return s
}

func (s *sorter) Accept() (net.Conn, error) {
	select {
	case conn := <-s.ours:
		return conn, nil
	case err := <-s.failed:
		return nil, err
	}
}

func (s *sorter) sort(conn net.Conn) {
	name, hello := readHello(conn)
	_, notAddress := netip.ParseAddr(s.registry.Host)
	if s.registry.named(name) != nil || name == "" && notAddress == nil {
		s.ours <- replayed{conn, io.MultiReader(hello, conn)}
		return
	}
	defer conn.Close()
	if hello.Len() == 0 {
		return
	}
	if far, err := s.registry.dialer.Dial("tcp", s.registry.Address()); err == nil {
		splice(replayed{conn, io.MultiReader(hello, conn)}, far)
	}
}

// readHello returns the server name that a client asks for, if any, and all that was read to find it.
func readHello(conn net.Conn) (name string, read *bytes.Buffer) {
	read = new(bytes.Buffer)
	config := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name = hello.ServerName
		return nil, errOnlyLooking
	}}
	// Every TCP connection can have a deadline, and the handshake is meant to fail.
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
	_ = tls.Server(muted{replayed{conn, io.TeeReader(conn, read)}}, config).Handshake()
	_ = conn.SetReadDeadline(time.Time{})
	return name, read
}

// splice copies both ways until the server has ended. An error in either direction only ends the connection.
func splice(near, far net.Conn) {
	defer far.Close()
	go func() {
		if _, err := io.Copy(far, near); err != nil {
			far.Close()
		}
		closeWrite(far)
	}()
	_, _ = io.Copy(near, far) // the caller closes near either way
}

// closeWrite tells the other end that no more will come, if the connection has a way to.
func closeWrite(conn net.Conn) {
	switch conn := conn.(type) {
	case replayed:
		closeWrite(conn.Conn)
	case interface{ CloseWrite() error }:
		_ = conn.CloseWrite() // it may be closed
	}
}

// replayed is a connection that is read through another reader.
type replayed struct {
	net.Conn
	from io.Reader
}

func (r replayed) Read(p []byte) (int, error) { return r.from.Read(p) }

// muted is a connection to which nothing is written.
type muted struct{ net.Conn }

func (muted) Write([]byte) (int, error) { return 0, errOnlyLooking }
