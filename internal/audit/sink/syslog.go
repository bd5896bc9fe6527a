package sink

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
)

const (
	// syslogSize is the longest message that rsyslog takes by default.
	syslogSize = 8096
	// settleTime is how long a receiver must outlive a record, so that it has had time to store it.
	settleTime = time.Second
)

// syslog sends RFC 5424 messages in the counted frames of RFC 5425 and RFC 6587.
//
// The protocol has no acknowledgement, and a write that succeeds has only reached a buffer. So each
// round has a connection of its own, and its orderly end stands in for one: the receiver closes
// its side when it reads the end of ours, and so after all that came before. One that dies closes
// too early, or resets the connection if it left anything unread; one that hangs never closes.
type syslog struct {
	address string
	tls     *tls.Config // nil for plain TCP
	format  format
	size    int

	tcp     *net.TCPConn
	conn    net.Conn   // tcp, or TLS over it
	ended   chan error // gets nil when the receiver has closed in good order
	written time.Time
}

func prepareSyslog(c *Config, dir string, f format) (transport, error) {
	u, err := c.address("tcp", "tls", "tls://logs.example.com:6514")
	if err != nil {
		return nil, err
	}
	if u.Path != "" && u.Path != "/" || u.RawQuery != "" {
		return nil, errors.New("a syslog address has only a host and a port; remove the rest")
	}
	s, port := syslog{format: f, size: cmp.Or(c.MaxSize, syslogSize)}, "514"
	if u.Scheme == "tls" {
		port = "6514"
		if s.tls, err = c.TLS.load(dir, u.Hostname()); err != nil {
			return nil, err
		}
	}
	s.address = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	return &s, nil
}

func (s *syslog) connect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.address)
	if err != nil {
		return err
	}
	tcp := conn.(*net.TCPConn)
	if s.tls != nil {
		secure := tls.Client(conn, s.tls)
		if err := secure.HandshakeContext(ctx); err != nil {
			conn.Close()
			return err
		}
		conn = secure
	}
	ended := make(chan error, 1)
	go func() {
		n, err := conn.Read(make([]byte, 1))
		if n > 0 {
			err = errors.New("the receiver answered, which no syslog server does; " +
				"check the port, and whether it expects TLS")
		} else if errors.Is(err, io.EOF) {
			err = nil
		}
		ended <- err
	}()
	s.tcp, s.conn = tcp, conn
	s.ended = ended
	return nil
}

func (s *syslog) send(ctx context.Context, batch []record) (receipt, error) {
	if s.conn == nil {
		if err := s.connect(ctx); err != nil {
			return receipt{}, err
		}
	}
	tcp := s.tcp
	defer context.AfterFunc(ctx, func() { tcp.Close() })()
	var frames []byte
	for i := range batch {
		frames = s.appendFrame(frames, &batch[i])
	}
	if err := s.conn.SetWriteDeadline(time.Now().Add(timeout)); err != nil {
		return receipt{}, err
	}
	_, err := s.conn.Write(frames)
	s.written = time.Now()
	if len(s.ended) > 0 {
		err = cmp.Or(<-s.ended, errClosed) // a TLS alert says more than the write's error
	}
	return receipt{}, err
}

func (s *syslog) appendFrame(frames []byte, r *record) []byte {
	header := fmt.Sprintf("<%d>1 %s %s agentd - %s - ",
		facility*8+r.severity(), r.Time.Format(timeLayout), word(r.Host), word(string(r.Kind)))
	body := s.format.fit(r, s.size-len(header))
	return append(fmt.Appendf(frames, "%d %s", len(header)+len(body), header), body...)
}

// word makes s a field of the header, which is printable ASCII without spaces.
func word(s string) string {
	return cmp.Or(strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '_'
		}
		return r
	}, s), "-")
}

var errClosed = errors.New("the receiver closed the connection, perhaps with records unread")

func (s *syslog) confirm(ctx context.Context) error {
	defer s.close()
	tcp := s.tcp
	defer context.AfterFunc(ctx, func() { tcp.Close() })()
	select {
	case err := <-s.ended:
		return cmp.Or(err, errClosed)
	case <-time.After(time.Until(s.written.Add(settleTime))):
	}
	if len(s.ended) > 0 { // both were ready
		return cmp.Or(<-s.ended, errClosed)
	}
	if secure, ok := s.conn.(*tls.Conn); ok {
		if err := secure.CloseWrite(); err != nil {
			return err
		}
	}
	// This fails if the receiver has answered TLS's close already, and then ended knows how.
	_ = tcp.CloseWrite()
	select {
	case err := <-s.ended:
		return err
	case <-time.After(timeout):
		return fmt.Errorf("the receiver did not read to the end of the connection within %v", timeout)
	}
}

func (s *syslog) close() {
	if s.conn != nil {
		s.tcp.Close()
		s.conn = nil
	}
}
