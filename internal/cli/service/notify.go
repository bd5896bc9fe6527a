package service

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// NotifyVariable names the socket of sd_notify(3).
const NotifyVariable = "NOTIFY_SOCKET"

// maxMessage is the longest that systemd takes.
const maxMessage = 4096

// Notifier passes a sandbox's sd_notify messages to the service manager, as far as they only tell of its state.
type Notifier struct {
	manager string
	folder  string
	socket  *net.UnixConn
	warn    func(format string, args ...any)
	warned  map[string]bool
	done    chan struct{}
}

// RelayNotifications points the variable at a socket of agentctl's, which only that user can reach. It returns nil if
// the variable is not set.
func RelayNotifications(uid int, warn func(format string, args ...any)) (*Notifier, error) {
	address := os.Getenv(NotifyVariable)
	if address == "" {
		return nil, nil
	}
	if address[0] != '/' && address[0] != '@' {
		err := fmt.Errorf("%s=%s is no Unix socket, so it cannot be relayed", NotifyVariable, address)
		return nil, text.WithRemedy(err, "unset it")
	}
	n := &Notifier{manager: address, warn: warn, warned: map[string]bool{}, done: make(chan struct{})}
	if err := n.listen(uid); err != nil {
		n.release()
		return nil, text.WithRemedy(fmt.Errorf("make a socket to relay %s: %w", NotifyVariable, err),
			"give the unit a RuntimeDirectory=")
	}
	// The command has another process id, and would take the watchdog for someone else's.
	if os.Getenv("WATCHDOG_PID") == strconv.Itoa(os.Getpid()) {
		_ = os.Unsetenv("WATCHDOG_PID") // it cannot fail on Linux
	}
	go n.relay()
	return n, nil
}

func (n *Notifier) listen(uid int) (err error) {
	runtime, _, _ := strings.Cut(os.Getenv("RUNTIME_DIRECTORY"), ":")
	if uid != os.Getuid() { // the folder's name must not be the other user's to replace
		runtime = "/run"
	}
	if n.folder, err = os.MkdirTemp(cmp.Or(runtime, "/tmp"), policy.NotifyFolderPrefix); err != nil {
		return err
	}
	name := filepath.Join(n.folder, "socket")
	if n.socket, err = net.ListenUnixgram("unixgram", &net.UnixAddr{Net: "unixgram", Name: name}); err != nil {
		return err
	}
	if err := errors.Join(os.Chmod(name, 0o600), os.Chown(name, uid, -1)); err != nil {
		return err
	}
	return errors.Join(os.Chmod(n.folder, 0o711), os.Setenv(NotifyVariable, name))
}

// relay reads until the socket's deadline, and then what it still holds.
func (n *Notifier) relay() {
	defer close(n.done)
	raw, err := n.socket.SyscallConn()
	if err != nil {
		return
	}
	for raw.Read(n.passNext) == nil {
		continue
	}
	_ = raw.Control(func(fd uintptr) { // it is open until done is closed
		_ = unix.Shutdown(int(fd), unix.SHUT_RD) // so that a sender who is left cannot keep this going
		for n.passNext(fd) {
			continue
		}
	})
}

// passNext reports whether there was a message.
func (n *Notifier) passNext(fd uintptr) bool {
	buffer := make([]byte, maxMessage+1)
	// With no room for them, the kernel closes the descriptors that come along. That answers a BARRIER=1.
	size, err := unix.Read(int(fd), buffer)
	switch {
	case err != nil:
		return false
	case size > maxMessage:
		n.warnOnce("a notification of more than %d bytes was left out", maxMessage)
	default:
		n.pass(string(buffer[:size]))
	}
	return true
}

func (n *Notifier) pass(message string) {
	passed, withheld := filter(message)
	for _, name := range withheld {
		n.warnOnce("%s= is not passed on to systemd: a sandbox may tell of its state, but not change its unit", name)
	}
	if passed == "" {
		return
	}
	if err := n.send(passed); err != nil {
		n.warnOnce("a notification did not reach systemd: %v", err)
	}
}

// send connects anew each time, since systemd may have been executed again.
func (n *Notifier) send(message string) error {
	conn, err := net.Dial("unixgram", n.manager)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Write([]byte(message))
	return err
}

func (n *Notifier) warnOnce(format string, args ...any) {
	const most = 8
	warning := fmt.Sprintf(format, args...)
	if !n.warned[warning] && len(n.warned) < most {
		n.warned[warning] = true
		n.warn("%s", warning)
	}
}

// Close passes on what has been sent so far, and removes the socket.
func (n *Notifier) Close() {
	_ = n.socket.SetReadDeadline(time.Now()) // it is open
	<-n.done
	n.release()
}

func (n *Notifier) release() {
	if n.socket != nil {
		n.socket.Close()
	}
	if n.folder != "" {
		_ = os.RemoveAll(n.folder) // nothing depends on that
	}
}
