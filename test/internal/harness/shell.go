package harness

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Shell is a long-lived shell.
type Shell struct {
	*exec.Cmd
	c       *Case
	in, out *os.File
	replies *bufio.Reader
	sent    string
}

// StartShell starts cmd, which is or runs a shell that reads its standard input.
func (c *Case) StartShell(cmd *exec.Cmd) *Shell {
	c.Helper()
	in, out := c.StartPiped(cmd)
	s := &Shell{Cmd: cmd, c: c, in: in, out: out, replies: bufio.NewReader(out)}
	if !s.Succeeds("true") {
		c.Fatal("the shell does not work")
	}
	return s
}

// Shell starts a shell with agentctl run.
func (c *Case) Shell(policy string, flags ...string) *Shell {
	c.Helper()
	cmd := c.Ctl(slices.Concat([]string{"run"}, c.Flags(policy), flags, []string{"--", "sh"})...)
	cmd.Stderr = &strings.Builder{} // shown if it ends too soon
	return c.StartShell(cmd)
}

// Attach confines a running process.
func (c *Case) Attach(pid int, policy string, flags ...string) Result {
	c.Helper()
	return c.Do(c.Ctl(slices.Concat([]string{"attach", strconv.Itoa(pid)}, c.Flags(policy), flags)...))
}

// AttachedShell starts a shell, and then confines it.
func (c *Case) AttachedShell(policy string, flags ...string) *Shell {
	c.Helper()
	s := c.StartShell(c.Command("sh"))
	if r := c.Attach(s.Process.Pid, policy, flags...); r.Status != 0 {
		c.Fatalf("attach exited %d: %s", r.Status, r.Err)
	}
	return s
}

// Succeeds runs a command in the shell.
func (s *Shell) Succeeds(command string) bool {
	s.c.Helper()
	s.Send(command)
	return s.Succeeded()
}

// Send gives the shell a command, and does not wait. A frozen shell runs it as soon as it is thawed.
func (s *Shell) Send(command string) {
	s.c.Helper()
	s.sent = command
	_, err := fmt.Fprintf(s.in, "(%s) </dev/null >/dev/null; echo $?\n", command)
	s.c.Must(err)
}

// Succeeded waits for the command that was sent.
func (s *Shell) Succeeded() bool {
	s.c.Helper()
	s.c.Must(s.out.SetReadDeadline(time.Now().Add(patience)))
	status, err := s.replies.ReadString('\n')
	if errors.Is(err, io.EOF) {
		s.c.Fatalf("the shell exited %d before it answered %q: %v", s.c.Wait(s.Cmd), s.sent, s.Stderr)
	}
	if err != nil {
		s.c.Fatalf("the shell did not answer %q: %v", s.sent, err)
	}
	return status == "0\n"
}
