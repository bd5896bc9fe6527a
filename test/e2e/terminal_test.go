//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/linux/rawfd"
	"github.com/agentd/agentd/test/internal/harness"
)

const (
	ttyPrompt = "ready>"
	ttyCtrlC  = "\x03"
	ttyCtrlZ  = "\x1a"
)

// tty is the far side of a command's controlling terminal.
type tty struct {
	c      *harness.Case
	master *os.File
	unread string
}

// openTTY returns both ends of a new terminal. Reads of the master can have a deadline.
func openTTY() (master, slave *os.File, err error) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	master = os.NewFile(uintptr(fd), "ptmx")
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)
	}
	if err == nil {
		slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", uint32(number)), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	return master, slave, err
}

func startOnTTY(c *harness.Case, cmd *exec.Cmd) *tty {
	c.Helper()
	master, slave, err := openTTY()
	c.Must(err)
	defer slave.Close()
	c.Must(slave.Chown(c.UID, c.UID))
	cmd.Stdin = slave
	cmd.Stdout = slave
	cmd.Stderr = slave
	cmd.SysProcAttr.Setctty = true
	cmd.Env = append(cmd.Env, "PS1="+ttyPrompt, "TERM=dumb")
	c.Start(cmd)
	c.Cleanup(func() { master.Close() })
	return &tty{c: c, master: master}
}

// press types keys, and waits for each text in turn. It returns what came before the last.
func (t *tty) press(keys string, texts ...string) (before string) {
	t.c.Helper()
	_, err := t.master.WriteString(keys)
	t.c.Must(err)
	t.c.Must(t.master.SetReadDeadline(time.Now().Add(time.Minute)))
	for _, text := range texts {
		for buf := make([]byte, 4096); !strings.Contains(t.unread, text); {
			n, err := t.master.Read(buf)
			t.unread += string(buf[:n])
			if err != nil {
				t.c.Fatalf("after %q, no %q in %q: %v", keys, text, t.unread, err)
			}
		}
		before, t.unread, _ = strings.Cut(t.unread, text)
	}
	return before
}

// enter types a line into a full-screen program, which would take one that comes all at once for a paste.
func (t *tty) enter(line string) {
	t.c.Helper()
	for _, keys := range []string{line, "\r"} {
		t.c.Must(t.master.SetReadDeadline(time.Now().Add(time.Second / 2)))
		shown, _ := io.ReadAll(t.master) // until the deadline
		t.unread += string(shown)
		t.press(keys)
	}
}

func (t *tty) resize(rows, columns uint16) {
	t.c.Helper()
	raw, err := t.master.SyscallConn()
	t.c.Must(err)
	t.c.Must(raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
	}))
	t.c.Must(err)
}

// jobControl stops, continues and interrupts a job that a shell starts with prefix.
func (t *tty) jobControl(prefix string) {
	t.c.Helper()
	t.c.Write("job", `echo job runs; while read -r word; do echo "got $word"; done`)
	t.press(prefix+"sh job\n", "job runs")
	t.press(ttyCtrlZ, "Stopped", ttyPrompt)
	t.press("fg\n", "sh job")
	t.press("more\n", "got more")
	t.press(ttyCtrlC, ttyPrompt)
	t.press("echo status $?\n", "status 130", ttyPrompt)
}

func TestTerminalShellInside(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	cmd := c.Ctl("run", "--fail-on-denial", "--", "bash", "--norc", "-i")
	term := startOnTTY(c, cmd)
	if greeting := term.press("", ttyPrompt); greeting != "" {
		t.Errorf("the shell complained: %q", greeting)
	}
	term.jobControl("")
	term.resize(31, 97)
	term.press("stty size </dev/tty >/dev/tty\n", "31 97", ttyPrompt)
	term.press("stty raw && stty -raw && script -qec tty /dev/null\n", "/dev/pts/", ttyPrompt)
	term.press("exit 0\n")
	if c.Wait(cmd) != 0 {
		t.Errorf("the shell was refused something:\n%s", term.press("", "See:"))
	}
}

func TestTerminalShellOutside(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	term := startOnTTY(c, c.Command("bash", "--norc", "-i"))
	term.press("", ttyPrompt)
	term.jobControl("agentctl run ")

	// An inner shell takes the terminal, and gives it back.
	term.press("PS1=in\\ner: agentctl run sh -i\n", "inner:")
	term.press("exit 7\n", ttyPrompt)
	term.press("echo status $?\n", "status 7", ttyPrompt)

	// A background job that reads is stopped until it is brought forward.
	term.press("set -b; agentctl run sh job &\n", "Stopped")
	term.press("fg\n", "sh job")
	term.press("late\n", "got late")
	term.press(ttyCtrlC, ttyPrompt)
}

// A command that the broker traces looks stopped for a moment after fg. agentctl must not stop again for that.
func TestAJobStaysContinued(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	term := startOnTTY(c, c.Command("bash", "--norc", "-i"))
	term.press("", ttyPrompt)
	c.Write("job", `echo job runs; while read -r word; do echo "got $word"; done`)
	term.press("agentctl run sh job\n", "job runs")
	var agentctl int
	c.Must(rawfd.Use(term.master, func(fd int) (err error) {
		agentctl, err = unix.IoctlGetInt(fd, unix.TIOCGPGRP)
		return err
	}))
	for range 100 {
		c.Until("agentctl to have passed the last SIGCONT on", func() bool {
			call, _ := proc.Read(proc.Path(agentctl, "syscall"))
			return strings.HasPrefix(string(call), fmt.Sprint(unix.SYS_RT_SIGTIMEDWAIT, " "))
		})
		term.press(ttyCtrlZ, "Stopped", ttyPrompt)
		term.press("fg\n", "sh job")
		term.press("word\n", "got word")
	}
	term.press(ttyCtrlC, ttyPrompt)
}

func TestTerminalSignalsArriveOnce(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	cmd := confinedProbe(c, "", "signals")
	term := startOnTTY(c, cmd)
	term.press("", "listening")
	for i := range uint16(10) {
		seen := term.press(ttyCtrlC, "SIGINT")
		term.resize(30+i, 80)
		seen += term.press("", "SIGWINCH")
		// agentctl passes signals on in order, so a second copy would come before this one.
		c.Must(cmd.Process.Signal(unix.SIGUSR1))
		seen += term.press("", "SIGUSR1")
		if strings.Contains(seen, "SIG") {
			t.Fatalf("a signal came twice: %q", seen)
		}
	}
}

func TestTerminalHangUp(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	cmd := c.Confined("", "echo waiting; exec sleep 600")
	term := startOnTTY(c, cmd)
	term.press("", "waiting")
	term.master.Close()
	if status := c.Wait(cmd); status != 128+int(unix.SIGHUP) {
		t.Errorf("exit %d after the terminal closed", status)
	}
}
