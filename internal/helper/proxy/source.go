package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/agentd/agentd/policy"
)

const (
	maxValue     = 16 << 10
	fetchTimeout = 30 * time.Second
	// retryDelay keeps a sandbox from having a failing command run as fast as it can ask.
	retryDelay = time.Second
)

// source holds a credential's value. None of its errors holds any part of that.
type source struct {
	policy.Credential

	mu      sync.Mutex
	value   string
	err     error
	expires time.Time // by the wall clock, which goes on while the host sleeps
}

// get returns the value, and fetches it first if its lifetime is over.
func (s *source) get() (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now().Round(0)
	if !s.expires.IsZero() && (s.Lifetime == 0 || now.Before(s.expires)) {
		return s.value, s.err
	}
	switch {
	case s.File != "":
		s.value, s.err = readFile(s.File)
	case s.Command != nil:
		s.value, s.err = runCommand(s.Command)
	}
	if s.value, s.expires = strings.TrimSpace(s.value), now.Add(s.Lifetime); s.err == nil {
		s.err = checkValue(s.value)
	}
	if s.err != nil {
		s.value, s.expires = "", time.Now().Round(0).Add(retryDelay)
	}
	return s.value, s.err
}

func printable(r rune) bool { return ' ' <= r && r <= '~' }

func checkValue(value string) error {
	switch {
	case value == "":
		return errors.New("its value is empty")
	case len(value) > maxValue || strings.ContainsFunc(value, func(r rune) bool { return !printable(r) }):
		return fmt.Errorf("its value is not one line of ASCII, of up to %d KiB; give the token alone", maxValue>>10)
	}
	return nil
}

// readAll reads enough to tell that a value is too long.
func readAll(r io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(r, 2*maxValue))
	return string(data), err
}

func readFile(name string) (string, error) {
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return "", fmt.Errorf("%w; check the path, and that the sandbox's user can read it", err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", err
	} else if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file; name one, or use command", name)
	} else if info.Sys().(*syscall.Stat_t).Nlink > 1 {
		return "", fmt.Errorf("%s has another hard link, by which the sandbox might read it; use a copy", name)
	}
	return readAll(f)
}

// runCommand throws stderr away, since that may hold the value.
func runCommand(args []string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/proc/self/exe", args...)
	var out capped
	cmd.Args[0], cmd.Stdout, cmd.SysProcAttr, cmd.WaitDelay = fetcherName, &out, &syscall.SysProcAttr{Setpgid: true}, time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err := cmd.Run()
	if ctx.Err() != nil {
		return "", fmt.Errorf("%s took more than %v; it has no terminal, so sign in beforehand", args[0], fetchTimeout)
	} else if err != nil && !errors.Is(err, exec.ErrWaitDelay) { // it may leave an agent of its own behind
		return "", fmt.Errorf("%s failed (%w); run it yourself, with only HOME, USER and PATH set, to see why", args[0], err)
	}
	return string(out), nil
}

// capped keeps as much as readAll would.
type capped []byte

func (c *capped) Write(p []byte) (int, error) {
	*c = append(*c, p[:min(len(p), 2*maxValue-len(*c))]...)
	return len(p), nil
}
