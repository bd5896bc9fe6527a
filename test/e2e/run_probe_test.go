//go:build e2e

package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/test/internal/harness"
)

// The probe is this test binary under another name. Each argument is a step, such as
// "tcp ok.test:80", and each step prints one line: "ok", what it found, or the name of its error.
const probeName = "e2e-probe"

func init() {
	if filepath.Base(os.Args[0]) != probeName {
		return
	}
	for _, step := range os.Args[1:] {
		words := strings.Fields(step)
		found, err := probeStep(words[0], words[1:])
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			found = unix.ErrnoName(errno)
		} else if err != nil {
			found = err.Error()
		} else if found == "" {
			found = "ok"
		}
		fmt.Println(found)
	}
	os.Exit(0)
}

func probeStep(verb string, args []string) (string, error) {
	switch verb {
	case "wait": // for the end of the input
		_, err := io.Copy(io.Discard, os.Stdin)
		return "", err
	case "signals":
		probeSignals()
		return "", nil
	case "flood": // reads COUNT files in DIR, and says how many were refused
		count, err := strconv.Atoi(args[0])
		refused := 0
		for i := range count {
			_, err := unix.Open(fmt.Sprint(args[1], "/", i%floodFiles), unix.O_RDONLY, 0)
			if errors.Is(err, unix.EACCES) {
				refused++
			}
		}
		return strconv.Itoa(refused), err
	case "call":
		return "", probeCall(args[0])
	case "streams":
		return "", probeStreams(args[0])
	case "dns":
		return probeLookup(args[0], args[1], args[2], args[3])
	}
	return probeNetwork(verb, args)
}

// probeSignals prints the signals that arrive, until SIGTERM.
func probeSignals() {
	arrived := make(chan os.Signal, 64)
	signal.Notify(arrived, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2,
		unix.SIGWINCH, unix.SIGTERM)
	fmt.Println("listening")
	for s := <-arrived; s != unix.SIGTERM; s = <-arrived {
		fmt.Println(unix.SignalName(s.(syscall.Signal)))
	}
}

var installProbe = sync.OnceValues(func() (string, error) { return harness.Rig.Install("/proc/self/exe", probeName) })

func probePath(c *harness.Case) string {
	c.Helper()
	path, err := installProbe()
	c.Must(err)
	return path
}

func confinedProbe(c *harness.Case, policy string, steps ...string) *exec.Cmd {
	c.Helper()
	return c.Ctl(slices.Concat([]string{"run", "--allow-read", harness.Rig.Bin}, c.Flags(policy),
		[]string{"--", probePath(c)}, steps)...)
}

// probed is a step, and what it must print when confined.
type probed struct{ step, want string }

func probeSteps(table []probed) (steps []string) {
	for _, p := range table {
		steps = append(steps, p.step)
	}
	return steps
}

func probeLines(out string) []string { return strings.Split(strings.TrimSuffix(out, "\n"), "\n") }

// expectProbes runs the steps in one sandbox.
func expectProbes(c *harness.Case, policy string, table []probed) {
	c.Helper()
	got := probeLines(c.OK(confinedProbe(c, policy, probeSteps(table)...)))
	if len(got) != len(table) {
		c.Fatalf("%d steps printed %q", len(table), got)
	}
	for i, p := range table {
		if got[i] != p.want {
			c.Errorf("%s: got %s, want %s", p.step, got[i], p.want)
		}
	}
}

// compareProbes also shows that every step works unconfined.
func compareProbes(c *harness.Case, policy string, table []probed) {
	c.Helper()
	expectProbes(c, policy, table)
	for i, got := range probeLines(c.OK(c.Command(probePath(c), probeSteps(table)...))) {
		if got != "ok" {
			c.Errorf("%s, unconfined: %s", table[i].step, got)
		}
	}
}

// lineFeed is a running command, whose input stays open and whose output is read a line at a time.
type lineFeed struct {
	*exec.Cmd
	c     *harness.Case
	input io.WriteCloser
	out   *os.File
	lines *bufio.Reader
}

func startLineFeed(c *harness.Case, cmd *exec.Cmd) *lineFeed {
	c.Helper()
	input, err := cmd.StdinPipe()
	c.Must(err)
	out, stdout, err := os.Pipe()
	c.Must(err)
	cmd.Stdout = stdout
	c.Start(cmd)
	stdout.Close()
	c.Cleanup(func() {
		input.Close()
		out.Close()
	})
	return &lineFeed{cmd, c, input, out, bufio.NewReader(out)}
}

func (f *lineFeed) next() string {
	f.c.Helper()
	f.c.Must(f.out.SetReadDeadline(time.Now().Add(time.Minute)))
	line, err := f.lines.ReadString('\n')
	f.c.Must(err)
	return strings.TrimSuffix(line, "\n")
}

func (f *lineFeed) expect(want ...string) {
	f.c.Helper()
	for _, line := range want {
		if got := f.next(); got != line {
			f.c.Fatalf("%q printed %q, want %q", f.Args, got, line)
		}
	}
}

func wantText(c *harness.Case, got string, parts ...string) {
	c.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			c.Errorf("no %q in:\n%s", part, got)
		}
	}
}

// processEnded counts a zombie as ended: whoever inherits it may be slow to reap it.
func processEnded(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err != nil || strings.Contains(string(stat), ") Z ")
}
