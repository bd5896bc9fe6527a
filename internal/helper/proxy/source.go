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

	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/policy"
)

const (
	maxValue     = 16 << 10
	maxRead      = 2 * maxValue // enough to tell that a value is too long
	fetchTimeout = 30 * time.Second
	// retryDelay keeps a sandbox from having a failing command run as fast as it can ask.
	retryDelay = time.Second
	// fetcherName is the argv[0] under which the proxy's program starts a credential's command.
	fetcherName = "agentd-credential"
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
	s.value, s.expires = strings.TrimSpace(s.value), now.Add(s.Lifetime)
	if s.err == nil {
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

func readFile(name string) (string, error) {
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return "", fmt.Errorf("%w; check the path, and that the sandbox's user can read it", err)
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a regular file; name one, or use command", name)
	case info.Sys().(*syscall.Stat_t).Nlink > 1:
		return "", fmt.Errorf("%s has another hard link, by which the sandbox might read it; use a copy", name)
	}
	data, err := io.ReadAll(io.LimitReader(f, maxRead))
	return string(data), err
}

// runCommand throws stderr away, since that may hold the value.
func runCommand(args []string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/proc/self/exe", args...)
	var out capped
	cmd.Args[0], cmd.Stdout = fetcherName, &out
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err := cmd.Run()
	if ctx.Err() != nil {
		return "", fmt.Errorf("%s took more than %v; it has no terminal, so sign in beforehand", args[0], fetchTimeout)
	}
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) { // it may leave an agent of its own behind
		return "", fmt.Errorf("%s failed (%w); run it yourself, with only HOME, USER and PATH set, to see why",
			args[0], err)
	}
	return string(out), nil
}

// becomeCommand executes a credential's command, as the user alone.
func becomeCommand(args []string) error {
	if len(args) == 0 {
		return syscall.EINVAL
	}
	if err := identity.DropOwnUID(); err != nil {
		return err
	}
	return syscall.Exec(args[0], args, os.Environ())
}

// capped keeps the first maxRead bytes.
type capped []byte

func (c *capped) Write(p []byte) (int, error) {
	*c = append(*c, p[:min(len(p), maxRead-len(*c))]...)
	return len(p), nil
}
