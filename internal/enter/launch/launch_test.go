package launch

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/landlock"
	"github.com/agentd/agentd/seccomp"
)

// The names under which the test program stands in for agentctl.
const (
	asRunner        = "runner"
	asReadingRunner = "runner-with-landlock" // its command may read only the system's folders
	asBrokenRunner  = "runner-with-bad-filter"
)

// allowAll is one instruction: return SECCOMP_RET_ALLOW.
var allowAll = seccomp.Filter{unix.BPF_RET, 0, 0, 0, 0, 0, 0xff, 0x7f}

func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) {
	how := api.Confinement{Seccomp: allowAll}
	switch os.Args[0] {
	case Name:
		os.Exit(Main())
	case asRunner:
	case asBrokenRunner:
		how.Seccomp = make(seccomp.Filter, len(allowAll)) // it never returns
	case asReadingRunner:
		how.Landlock = landlock.NewReadDomain()
		how.Landlock.Roots = []landlock.Root{{Path: "/usr"}, {Path: "/bin"}, {Path: "/lib"}, {Path: "/lib64"}}
	default:
		os.Exit(m.Run())
	}
	child, err := Start(nil, api.Door{})
	if err == nil {
		_, err = child.Confine(how, Command{Args: os.Args[2:], Env: os.Environ(), Dirs: os.Args[1:2]})
	}
	if err != nil {
		problem, remedy := text.SplitRemedy(err)
		fmt.Fprintln(os.Stderr, problem, "| fix:", remedy)
		os.Exit(StatusNotConfined)
	}
	os.Exit(child.Run())
}

// command launches args in dir, which is also first on its PATH.
func command(runner, dir string, args ...string) *exec.Cmd {
	return &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{runner, dir}, args...),
		Env: []string{"PATH=" + dir + ":/usr/bin:/bin", "ODD=\xff", "GORACE=atexit_sleep_ms=0"},
	}
}

func expect(t *testing.T, cmd *exec.Cmd, status int, output string) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status || !strings.Contains(string(out), output) {
		t.Errorf("%q: got %q and %v, want %q and status %d", cmd.Args[2:], out, err, output, status)
	}
}

func folder(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for name, mode := range map[string]os.FileMode{"script": 0o755, "plain": 0o644, "echo": 0o644} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("echo in the script"), mode); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestCommandsAreFoundAndEndAsInAShell(t *testing.T) {
	dir := folder(t)
	expect(t, command(asRunner, dir, "sh", "-c", "exit 7"), 7, "")
	expect(t, command(asRunner, dir, "sh", "-c", "kill -9 $$"), 128+9, "")
	expect(t, command(asRunner, dir, "./script"), 0, "in the script") // it has no #! line
	expect(t, command(asRunner, dir, "echo", "found later"), 0, "found later")
	expect(t, command(asRunner, dir, "plain"), StatusNotExecutable, "permission denied")
	expect(t, command(asRunner, dir, "missing"), StatusNotFound, "command not found")
	expect(t, command(asRunner, dir, "./missing"), StatusNotFound, "no such file")
}

func TestArgumentsAndVariablesNeedNotBeUTF8(t *testing.T) {
	expect(t, command(asRunner, "/", "sh", "-c", `printf %s "$0$ODD"`, "\xfe"), 0, "\xfe\xff")
}

func TestASignalToTheRunnerReachesTheCommand(t *testing.T) {
	expect(t, command(asRunner, "/", "sh", "-c", "kill -TERM $PPID; exec sleep 10"), 128+int(unix.SIGTERM), "")
}

func TestTheCommandIsConfined(t *testing.T) {
	expect(t, command(asRunner, "/", "cat", "/proc/self/status"), 0, "NoNewPrivs:\t1\nSeccomp:\t2\n")
	if abi, err := landlock.ABI(); abi < 2 {
		t.Skip("Landlock is missing or too old:", err)
	}
	dir := folder(t)
	expect(t, command(asReadingRunner, dir, "/bin/cat", "plain"), 1, "Permission denied")

	input, err := os.Open(filepath.Join(dir, "plain"))
	if err != nil {
		t.Fatal(err)
	}
	defer input.Close()
	cmd := command(asReadingRunner, dir, "/bin/cat", "/dev/stdin")
	cmd.Stdin = input
	expect(t, cmd, 0, "in the script")
}

func TestACommandThatCannotBeConfinedIsNotStarted(t *testing.T) {
	marker := filepath.Join(t.TempDir(), "started")
	expect(t, command(asBrokenRunner, "/", "touch", marker), StatusNotConfined, "seccomp filter | fix: agentd needs")
	expect(t, command(asRunner, "/missing", "touch", marker), StatusNotConfined, "no such file")

	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	cmd := command(asRunner, "/", "touch", marker)
	cmd.ExtraFiles = []*os.File{os.NewFile(uintptr(fd), "socket")}
	defer cmd.ExtraFiles[0].Close()
	expect(t, cmd, StatusNotConfined, "descriptor 3 is a network socket")

	if _, err := os.Stat(marker); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the command ran: %v", err)
	}
}
