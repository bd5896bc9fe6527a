// Package obj holds the BPF objects that are compiled from ../c, and the Go that bpf2go writes for them.
// Run make generate after changing the C; every other file here is its output.
package obj

import (
	"crypto/sha256"
	"fmt"
	"sync"
)

//go:generate -command bpf2go go tool bpf2go -cflags "-Wall -Werror -mcpu=v3" -no-global-types

// These read no register, so one object serves every architecture.
//go:generate bpf2go -target bpfel -type address -type container -type diversion_key -type doomed_socket -type event -type event_type -type file_op -type group -type guard -type host_key -type kept_query -type list -type member -type member_flags -type name_verdict -type port_key -type query_key -type range_key -type receiver -type sender -type socket_state -type source Net ../c/net/net.c
//go:generate bpf2go -target bpfel -type terminal_key -type terminal_number -type terminal_use Device ../c/device/device.c
//go:generate bpf2go -target bpfel Agents ../c/trace/agents.c
//go:generate bpf2go -target bpfel Inspect ../c/trace/inspect.c
//go:generate bpf2go -target bpfel Gate ../c/trace/gate.c

//go:generate bpf2go -target amd64,arm64 -type automaton -type label -type table_layout LSM ../c/lsm/lsm.c
//go:generate bpf2go -target amd64,arm64 -type exec_layout -type kill_cause Exec ../c/trace/exec.c
//go:generate bpf2go -target amd64,arm64 Trace ../c/trace/trace.c

// GateVersion tells this build's programs for containers from another's.
var GateVersion = version(_GateBytes)

// LSMVersion tells this build's LSM programs from another's.
var LSMVersion = version(_LSMBytes)

// ExecVersion does the same for the programs that judge each exec.
var ExecVersion = version(_ExecBytes)

// AgentsVersion does the same for the programs that watch for agents.
var AgentsVersion = version(_AgentsBytes)

func version(object []byte) func() string {
	return sync.OnceValue(func() string { return fmt.Sprintf("%.8x", sha256.Sum256(object)) })
}
