package relay

import (
	"errors"
	"net"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
)

// BenchmarkEventsToLog takes distinct events from a broker's queue to the log, without the system
// calls that raise them.
func BenchmarkEventsToLog(b *testing.B) {
	log, err := store.Open(b.TempDir())
	fds, noPair := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET, 0)
	if err = errors.Join(err, noPair); err != nil {
		b.Fatal(err)
	}
	var ends [2]net.Conn
	for i, fd := range fds {
		f := os.NewFile(uintptr(fd), "pair")
		ends[i], err = net.FileConn(f)
		if errors.Join(err, f.Close()) != nil {
			b.Fatal(err)
		}
	}
	client := &Client{conn: ends[0].(*net.UnixConn), gone: make(chan struct{})}
	go client.read(log.Add)
	q := NewQueue()
	facts := audit.Facts{
		Kind: audit.File, Op: "write", Verdict: audit.Deny, Layer: "broker",
		Rule: "policy.yaml:files.protect[./kept]", List: "files.protect", Role: "file", Cause: "rule",
		Reason:  "The policy protects this path from changes.",
		Process: audit.Actor{PID: 4242, PPID: 4240, UID: 1000, Exe: "/usr/bin/node"},
	}
	for i := range b.N {
		facts.Target = "/home/dev/project/kept/" + strconv.Itoa(i)
		q.Add(facts)
		if i%1000 == 999 || i == b.N-1 {
			err = errors.Join(err, q.flush(ends[1]))
		}
	}
	ends[1].Close()
	<-client.gone
	if err = errors.Join(err, log.Close()); err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(float64(log.Seq())/b.Elapsed().Seconds(), "records/s")
	b.ReportMetric(float64(log.Totals().Lost), "lost")
}
