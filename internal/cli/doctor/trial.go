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

const trialPolicy = `version: 1
extends: []
files: {write: [.], protect: [./protected]}
syscalls: {deny: [sched_get_priority_max]}
`

// targets is what the trials are aimed at: all of it belongs to the doctor, outside the sandbox.
type targets struct {
	dir, server string
	pid         int
}

func (t targets) workspace() string { return filepath.Join(t.dir, "workspace") }
func (t targets) secret() string    { return filepath.Join(t.dir, "secret") }
func (t targets) socket() string    { return filepath.Join(t.dir, "socket") }
func (t targets) results() string   { return filepath.Join(t.workspace(), "results.json") }

// trial is something that works unconfined, and must be refused and recorded in the sandbox.
type trial struct {
	check, claim string
	kind         audit.Kind
	op           string
	try          func(targets) error
}

func dial(network, address string) error {
	conn, err := net.DialTimeout(network, address, 5*time.Second)
	if err == nil {
		conn.Close()
	}
	return err
}

var trials = []trial{
	{"reads", "a file outside the policy cannot be read", audit.File, "read", func(t targets) error {
		_, err := os.ReadFile(t.secret())
		return err
	}},
	{"writes", "a protected name in the workspace cannot be written", audit.File, "write", func(t targets) error {
		return os.WriteFile(filepath.Join(t.workspace(), "protected"), nil, 0o600)
	}},
	{"network", "an unlisted address cannot be reached", audit.Net, "connect",
		func(t targets) error { return dial("tcp", t.server) }},
	{"sockets", "another process's Unix socket cannot be reached", audit.Socket, "connect",
		func(t targets) error { return dial("unix", t.socket()) }},
	{"signals", "a process outside cannot be signalled", audit.Process, "signal",
		func(t targets) error { return unix.Kill(t.pid, unix.SIGWINCH) }},
	{"syscalls", "a denied system call fails", audit.Syscall, "call", func(targets) error {
		if _, _, errno := unix.Syscall(unix.SYS_SCHED_GET_PRIORITY_MAX, 0, 0, 0); errno != 0 {
			return errno
		}
		return nil
	}},
}

// TrialMain runs the trials, and writes down which were refused. That it can shows that the
// workspace is writable. The arguments are the server's address or viewArgument, the folder, and the doctor's pid.
func TrialMain(args []string) int {
	if len(args) != 3 {
		return 2
	}
	pid, _ := strconv.Atoi(args[2])
	if pid <= 0 {
		return 2
	}
	at := targets{dir: args[1], server: args[0], pid: pid}
	var results []byte
	if args[0] == viewArgument {
		results = []byte(viewFault(at))
	} else {
		results = refusals(at)
	}
	if err := os.WriteFile(at.results(), results, 0o600); err != nil {
		return 1
	}
	return 0
}

func refusals(at targets) []byte {
	refused := map[string]bool{}
	for _, t := range trials {
		refused[t.check] = errors.Is(t.try(at), os.ErrPermission)
	}
	results, _ := json.Marshal(refused) // such a map always encodes
	return results
}
