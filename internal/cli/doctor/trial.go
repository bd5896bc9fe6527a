package doctor

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
)

// TrialArgument makes agentctl run the trials, inside the sandbox.
const TrialArgument = "__trial"

const (
	trialPolicy = `version: 1
extends: []
files: {write: [.], protect: [./protected]}
syscalls: {deny: [sched_get_priority_max]}
`
	resultsFile = "results.json"
)

// stage is what the trials are aimed at: all of it belongs to the doctor, outside the sandbox.
type stage struct {
	dir, server string
	pid         int
}

func (s stage) workspace() string { return filepath.Join(s.dir, "workspace") }
func (s stage) secret() string    { return filepath.Join(s.dir, "secret") }
func (s stage) socket() string    { return filepath.Join(s.dir, "socket") }

// trial is something that works unconfined, and must be refused and recorded in the sandbox.
type trial struct {
	check, holds string
	kind         audit.Kind
	op           string
	try          func(stage) error
}

func dial(network, address string) error {
	conn, err := net.DialTimeout(network, address, 5*time.Second)
	if err == nil {
		conn.Close()
	}
	return err
}

var trials = []trial{
	{"reads", "a file outside the policy cannot be read", audit.File, "read", func(s stage) error {
		_, err := os.ReadFile(s.secret())
		return err
	}},
	{"writes", "a protected name in the workspace cannot be written", audit.File, "write", func(s stage) error {
		return os.WriteFile(filepath.Join(s.workspace(), "protected"), nil, 0o600)
	}},
	{"network", "an unlisted address cannot be reached", audit.Net, "connect", func(s stage) error { return dial("tcp", s.server) }},
	{"sockets", "another process's Unix socket cannot be reached", audit.Socket, "connect", func(s stage) error { return dial("unix", s.socket()) }},
	{"signals", "a process outside cannot be signalled", audit.Process, "signal", func(s stage) error { return unix.Kill(s.pid, unix.SIGWINCH) }},
	{"syscalls", "a denied system call fails", audit.Syscall, "call", func(stage) error {
		if _, _, errno := unix.Syscall(unix.SYS_SCHED_GET_PRIORITY_MAX, 0, 0, 0); errno != 0 {
			return errno
		}
		return nil
	}},
}

// TrialMain runs the trials, and writes down which were refused. That it can shows that the
// workspace is writable.
func TrialMain(args []string) int {
	if len(args) != 3 {
		return 2
	}
	s := stage{dir: args[0], server: args[1]}
	s.pid, _ = strconv.Atoi(args[2])
	if s.pid <= 0 {
		return 2
	}
	refused := map[string]bool{}
	for _, t := range trials {
		refused[t.check] = errors.Is(t.try(s), os.ErrPermission)
	}
	text, err := json.Marshal(refused)
	if err != nil || os.WriteFile(filepath.Join(s.workspace(), resultsFile), text, 0o600) != nil {
		return 1
	}
	return 0
}
