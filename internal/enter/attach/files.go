package attach

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/text"
)

// file is one of a process's descriptors.
type file struct {
	number int
	name   string
	info   proc.Status
	socket *socket
	fate   fate
}

// fate is what becomes of a Unix connection that the policy would refuse. Any other has none.
type fate int

const (
	// reported is kept, with a warning.
	reported fate = iota + 1
	closed
)

func (f *file) flags() uint64 { return f.info.Number("flags", 8) }

func openFiles(pid int) ([]file, error) {
	numbers, err := proc.Numbers(proc.Path(pid, "fd"))
	files := make([]file, len(numbers))
	for i, number := range numbers {
		n := strconv.Itoa(number)
		files[i].number = number
		files[i].name, _ = os.Readlink(proc.Path(pid, "fd/"+n)) // too long a path goes unreported
		if files[i].info, err = proc.Read(proc.Path(pid, "fdinfo/"+n)); err != nil {
			return nil, err
		}
	}
	return files, err
}

// LeftoverKind is a kind of thing that a process had before it was confined.
type LeftoverKind int

// The kinds.
const (
	ReadableFile LeftoverKind = iota
	WritableFile
	// Journal is a service's output, a connection to systemd's journal.
	Journal
	// Listener is a TCP listener. It keeps its old cgroup, as do the connections that it accepts.
	Listener
	// Connection is a connection that was cut.
	Connection
	// Killed is a process that could not be confined; Name says why.
	Killed
)

// Leftover is something that the daemon should judge, and tell the user about.
type Leftover struct {
	Kind LeftoverKind
	PID  int
	Name string
}

// survey lists what the processes hold, and tells the broker which Unix sockets are their own.
func survey(targets []*target, notify broker.Notifier) (found []Leftover) {
	for _, t := range targets {
		if t.ended {
			continue
		}
		add := func(kind LeftoverKind, name string) {
			found = append(found, Leftover{kind, t.PID, text.UTF8(name)})
		}
		for i := range t.files {
			switch f := &t.files[i]; {
			case strings.HasPrefix(f.name, "socket:"):
				s := t.examine(f, notify)
				peer := describe(s.peer)
				switch {
				case f.fate == reported:
					add(Journal, peer)
				case f.fate == closed:
					add(Connection, peer)
				case s.family == unix.AF_UNIX:
				case s.listening:
					add(Listener, describe(s.local))
				case peer != "" && s.kind == unix.SOCK_STREAM:
					add(Connection, peer)
				}
			case !onDisk(f.name) || f.flags()&unix.O_PATH != 0:
			case f.flags()&unix.O_ACCMODE == unix.O_RDONLY:
				add(ReadableFile, f.name)
			default:
				add(WritableFile, f.name)
			}
		}
		for line := range strings.Lines(string(t.maps)) {
			// The fields are addresses, mode, offset, device, inode and name. The mode ends in s if it is shared.
			fields := strings.SplitN(line, " ", 6)
			if len(fields) < 6 || !strings.HasPrefix(fields[1], "rw") || fields[1][3] != 's' {
				continue
			}
			if name := strings.TrimSpace(fields[5]); onDisk(name) {
				add(WritableFile, name)
			}
		}
	}
	return found
}

func onDisk(name string) bool {
	return strings.HasPrefix(name, "/") && !strings.HasSuffix(name, " (deleted)")
}
