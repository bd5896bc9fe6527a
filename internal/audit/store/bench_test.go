package store

import (
	"strconv"
	"testing"

	"github.com/agentd/agentd/internal/audit"
)

// BenchmarkAdd takes distinct denials, such as the kernel reports in a flood, to the log.
func BenchmarkAdd(b *testing.B) {
	l, err := Open(b.TempDir())
	if err != nil {
		b.Fatal(err)
	}
	defer l.Close()
	e := audit.Event{Facts: audit.Facts{
		Sandbox: audit.Sandbox{ID: "q4w6gi3csn", UID: 1000}, Kind: audit.Net, Op: "send", Verdict: audit.Deny,
		Rule: "network.allow", Reason: "No rule allows this host.", Layer: "cgroup",
		Process: audit.Actor{PID: 4242, PPID: 4240, UID: 1000, Exe: "/usr/bin/node"},
		List:    "network.allow", Cause: "unlisted",
	}}
	for i := range b.N {
		e.Target = "192.0.2.7:" + strconv.Itoa(i)
		l.Add(e)
		if i%10_000 == 0 {
			l.Flush()
		}
	}
	l.Flush()
}
