package relay

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
)

// serve starts a helper's side of the relay, and returns the folder of its socket.
func serve(t *testing.T, q *Queue) (dir string) {
	dir = t.TempDir()
	socket, err := Listen(dir, "broker")
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = q.Serve(socket, func(conn *net.UnixConn) bool { // it ends with the process
			_, err := conn.Read(make([]byte, 1))
			return err == nil
		})
	}()
	return dir
}

// collect connects as a daemon, takes the events so far, and leaves.
func collect(t *testing.T, dir string) (events []audit.Event) {
	t.Helper()
	c, err := Dial(dir, "broker", func(e audit.Event) { events = append(events, e) })
	if err == nil {
		err = c.Sync()
	}
	if err != nil {
		t.Fatal(err)
	}
	c.Leave()
	<-c.Gone()
	return events
}

func TestEventsWaitForTheNextDaemon(t *testing.T) {
	q := NewQueue()
	dir := serve(t, q)
	move := audit.Facts{Kind: audit.File, Verdict: audit.Deny, Cause: "rule", Action: audit.Rename, From: "/\xff"}
	cleaned := move
	cleaned.From = `/\xff`
	for range 2 {
		q.Add(move)
		q.Add(move)
		if got := collect(t, dir); len(got) != 1 || got[0].Facts != cleaned || got[0].Count != 2 {
			t.Errorf("got %+v", got)
		}
	}
}

func TestAnOlderHelpersEventsAreUpgraded(t *testing.T) {
	q := NewQueue()
	q.Add(audit.Facts{Kind: audit.File, Verdict: audit.Deny, Rule: "base:files.deny[/a]", Detail: "rename to /b"})
	got := collect(t, serve(t, q))
	if len(got) != 1 || got[0].Role != "profile" || got[0].Action != audit.Rename || got[0].To != "/b" {
		t.Errorf("got %+v", got)
	}
}

func TestTheLongestMoveArrives(t *testing.T) {
	q, long := NewQueue(), strings.Repeat("\x01", 2*audit.MaxText)
	q.Add(audit.Facts{Kind: audit.File, Target: long, Detail: long, To: long, Action: audit.Rename})
	if got := collect(t, serve(t, q)); len(got) != 1 || got[0].To != audit.CleanText(long) {
		t.Errorf("got %.200v", got)
	}
}

func TestAFullQueueCountsItsLossAndKeepsRoomForDenials(t *testing.T) {
	const allowed = 1000
	q, long := NewQueue(), strings.Repeat("x", 4000)
	for i := range allowed {
		q.Add(audit.Facts{Verdict: audit.Allow, Target: long + strconv.Itoa(i)})
	}
	q.Add(audit.Facts{Verdict: audit.Deny})
	counts := map[audit.Verdict]uint64{}
	for _, e := range collect(t, serve(t, q)) {
		counts[e.Verdict] += e.Count
	}
	if lost := counts[audit.Info]; lost == 0 || lost+counts[audit.Allow] != allowed || counts[audit.Deny] != 1 {
		t.Errorf("got %v", counts)
	}
}

// connectAndDie returns a connection to the helper in dir that was made by a process which has ended.
func connectAndDie(t *testing.T, dir string) *os.File {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	conn := os.NewFile(uintptr(fd), "connection")
	daemon := exec.Command("python3", "-c", "import socket; socket.socket(fileno=0).connect('broker.sock')")
	daemon.Dir = dir
	daemon.Stdin = conn
	if out, err := daemon.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return conn
}

func TestNoEventGoesToTheHeirOfADeadDaemonsConnection(t *testing.T) {
	q := NewQueue()
	dir := serve(t, q)
	heir := connectAndDie(t, dir)
	q.Add(audit.Facts{Kind: audit.File, Verdict: audit.Deny})
	_, asked := heir.Write([]byte{Sync})
	_, answered := heir.Read(make([]byte, maxPacket))
	if err := errors.Join(asked, answered, heir.Close()); err != nil {
		t.Fatal(err)
	}
	if got := collect(t, dir); len(got) != 1 {
		t.Errorf("the next daemon got %+v", got)
	}
}
