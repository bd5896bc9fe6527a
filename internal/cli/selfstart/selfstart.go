// Package selfstart starts a daemon for root when no service runs. It uses the default socket and
// state folder, so others can share it, and it leaves again when idle.
package selfstart

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/proc"
)

// Name is the argv[0] under which agentctl runs as the go-between that starts the daemon and
// exits. That keeps the daemon out of the caller's tree, which may be about to be attached.
const Name = "agentd-start"

const (
	idleTime  = 30 * time.Second
	startTime = time.Minute
)

// Start starts the agentd beside this program, and waits until ready returns true.
func Start(ready func() bool) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	agentd := filepath.Join(filepath.Dir(self), "agentd")
	if _, err := os.Stat(agentd); err != nil {
		return fmt.Errorf("no agentd is running, and there is none at %s to start; start it yourself", agentd)
	}
	// One starts at a time. A second daemon would wait for the state folder, and take over when the first is stopped.
	lock, err := lockStart()
	if err != nil {
		return fmt.Errorf("start %s: %w", agentd, err)
	}
	defer lock.Close()
	if ready() {
		return nil
	}
	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	defer output.Close()
	starter := exec.Cmd{Path: "/proc/self/exe", Args: []string{Name, agentd}, Env: []string{}, Dir: "/", Stderr: input}
	if err := errors.Join(starter.Run(), input.Close()); err != nil {
		return fmt.Errorf("start %s: %w", agentd, err)
	}
	lastWords := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(output)
		lastWords <- text
	}()
	for deadline := time.After(startTime); !ready(); {
		select {
		case text := <-lastWords:
			if ready() { // the service was started meanwhile
				return nil
			}
			return fmt.Errorf("could not start a daemon: %s", strings.TrimSpace(string(text)))
		case <-deadline:
			return fmt.Errorf("%s was not ready after %s; run it by hand to see why", agentd, startTime)
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

func lockStart() (*os.File, error) {
	dir := filepath.Dir(api.DefaultSocket)
	if err := os.Mkdir(dir, 0o755); err == nil {
		_ = os.Chmod(dir, 0o755) // whatever the umask, other users may share the daemon
	}
	lock, err := os.OpenFile(filepath.Join(dir, "start.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// Main is the go-between.
func Main() int {
	// Whoever waits for the end of a pipe that the caller was given must not wait for the daemon.
	fds, _ := proc.Numbers("/proc/self/fd")
	for _, fd := range fds {
		if fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
	daemon := exec.Command(os.Args[len(os.Args)-1], "--exit-when-idle", idleTime.String())
	daemon.Stderr, daemon.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setsid: true}
	if err := daemon.Start(); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	return 0
}
