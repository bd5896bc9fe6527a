package attach

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/enter/inject"
	"github.com/agentd/agentd/internal/linux/namespace"
	"github.com/agentd/agentd/internal/linux/proc"
)

func TestWhoIsAdmitted(t *testing.T) {
	child := exec.Command("sleep", "60")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	pid := child.Process.Pid
	uid, gid := uint32(os.Getuid()), uint32(os.Getgid())
	place, err := namespace.Own()
	if err != nil {
		t.Fatal(err)
	}
	owner := Owner{UID: uid, GID: gid, ByRoot: true, Place: place}
	if err := owner.Admit(pid); err != nil {
		t.Errorf("the owner's process: %v", err)
	}
	for want, other := range map[string]Owner{
		"belongs to uid": {UID: uid + 1, GID: gid, ByRoot: true},
		"runs with gid":  {UID: uid, GID: gid + 1, ByRoot: true},
		"agentd itself":  {UID: uid, GID: gid, ByRoot: true, Daemon: pid},
	} {
		if err := other.Admit(pid); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	_ = child.Process.Kill() // Wait would not return otherwise
	if !awaitEnd(pid) {
		t.Error("a process that was killed has not ended")
	}
	// That holds as soon as it is sure to end. Only a zombie is sure to be refused.
	if err := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil); err != nil {
		t.Fatal(err)
	}
	if err := owner.Admit(pid); !errors.Is(err, inject.ErrGone) {
		t.Errorf("a process that has ended: %v", err)
	}
	_ = child.Wait() // it was killed
}

func TestSurveyListsTheFilesOnDisk(t *testing.T) {
	opened := func(name, flags string) file {
		return file{name: name, info: proc.Status("pos:\t0\nflags:\t" + flags + "\n")}
	}
	held := &target{
		Process: &inject.Process{PID: 7},
		files: []file{
			opened("/read", "02100000"), opened("/write", "01"), opened("/both", "02"),
			opened("/path only", "010000000"), opened("/old (deleted)", "01"), opened("pipe:[1]", "01"),
		},
		maps: []byte(`1-2 rw-s 00000000 08:01 11      /shared map
2-3 rw-p 00000000 08:01 12      /private
3-4 r--s 00000000 08:01 13      /read-only
4-5 rw-s 00000000 00:01 14      /dev/zero (deleted)
5-6 rw-s 00000000 00:00 0
`),
	}
	want := []Leftover{
		{ReadableFile, 7, "/read"}, {WritableFile, 7, "/write"}, {WritableFile, 7, "/both"},
		{WritableFile, 7, "/shared map"},
	}
	if got := survey([]*target{held, {ended: true, files: held.files}}, -1); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestDescribe(t *testing.T) {
	mapped := [16]byte{10: 0xff, 0xff, 10, 0, 0, 1}
	for address, want := range map[unix.Sockaddr]string{
		&unix.SockaddrInet4{Addr: [4]byte{10, 0, 0, 1}, Port: 80}: "10.0.0.1:80",
		&unix.SockaddrInet6{Addr: mapped, Port: 80}:               "10.0.0.1:80",
		&unix.SockaddrInet6{Addr: [16]byte{15: 1}}:                "[::1]:0",
		&unix.SockaddrUnix{Name: "@name"}:                         "@name",
		&unix.SockaddrUnix{Name: "@"}:                             "",
		nil:                                                       "",
	} {
		if got := describe(address); got != want {
			t.Errorf("%v: got %q, want %q", address, got, want)
		}
	}
}

func TestEpollWatchesAreFoundByNumberAndInode(t *testing.T) {
	watched := file{number: 5, name: "socket:[26]", info: proc.Status("pos:\t0\nino:\t26\n")}
	epoll := file{number: 3, name: "anon_inode:[eventpoll]", info: proc.Status(`pos:	0
tfd:        5 events:       19 data:        200000001  pos:0 ino:1a sdev:8
tfd:        5 events:        1 data:                0  pos:0 ino:1b sdev:8
tfd:        6 events:        1 data:                0  pos:0 ino:1a sdev:8
`)}
	got := (&target{files: []file{epoll, watched}}).watchesOf(&watched)
	if want := []watch{{3, unix.EpollEvent{Events: 0x19, Fd: 1, Pad: 2}}}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestWhichConnectionsStayInsideTheTree(t *testing.T) {
	tree := unixSockets{inodes: map[uint64]bool{1: true}, bound: map[string]bool{"/own": true}}
	for c, want := range map[connection]bool{
		{local: "/own", peer: "/client", peerInode: 2}: true,
		{peer: "/other", peerInode: 1}:                 true,
		{peer: "/own"}:                                 true,  // not yet accepted
		{peer: "/own", peerInode: 2}:                   false, // an outsider has bound the name again
		{peer: "/other"}:                               false,
	} {
		if got := tree.servesItself(c); got != want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestWhatBecomesOfARefusedConnection(t *testing.T) {
	const stopsTheAttach fate = 0
	for _, row := range []struct {
		peer   string
		number int
		want   fate
	}{
		{"/run/app.sock", 3, closed},
		{"/run/app.sock", 1, stopsTheAttach},
		{"/run/docker.sock", 3, stopsTheAttach},
		{"/run/systemd/journal/stdout", 1, reported},
		{"/tmp/run/systemd/journal/stdout", 1, stopsTheAttach},
	} {
		c := connection{holder: &target{Process: &inject.Process{}}, file: &file{number: row.number}, peer: row.peer}
		if err := c.refuse(); c.file.fate != row.want || (err != nil) != (row.want == stopsTheAttach) {
			t.Errorf("%+v: got %d and %v", row, c.file.fate, err)
		}
	}
}
