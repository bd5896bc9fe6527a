// Package proc reads what /proc says about processes, and holds on to them by pidfd.
package proc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Path returns the path of one of a process's or thread's entries.
func Path(pid int, name string) string { return prefix + strconv.Itoa(pid) + "/" + name }

// File returns the path of any other entry, such as self/fd.
func File(name string) string { return prefix + name }

// Read reads a file of the kernel's. os.ReadFile makes three times the system calls, to learn a size
// that such files lack and to register them with the poller, and an attach reads hundreds.
func Read(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	for text := make([]byte, 0, 2048); ; text = slices.Grow(text, 256) {
		n, err := unix.Read(fd, text[len(text):cap(text)])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, &os.PathError{Op: "read", Path: path, Err: err}
		case n == 0:
			return text, nil
		default:
			text = text[:len(text)+n]
		}
	}
}

// Status is the text of a status or fdinfo file. The kernel escapes the one value that a process
// controls, its name, so no field can be forged.
type Status []byte

// ReadStatus reads the status of a process or thread.
func ReadStatus(pid int) (Status, error) { return Read(Path(pid, "status")) }

// Text returns a field other than the first.
func (s Status) Text(key string) string {
	_, rest, _ := bytes.Cut(s, []byte("\n"+key+":\t"))
	value, _, _ := bytes.Cut(rest, []byte("\n"))
	return string(value)
}

// Number returns a field in the given base, or 0.
func (s Status) Number(key string, base int) uint64 {
	n, _ := strconv.ParseUint(s.Text(key), base, 64)
	return n
}

// Int returns a decimal field, or 0.
func (s Status) Int(key string) int { return int(s.Number(key, 10)) }

// IDs returns a field that lists numbers.
func (s Status) IDs(key string) []uint32 {
	ids := []uint32{} // not nil, which the API would show as null
	for field := range strings.FieldsSeq(s.Text(key)) {
		id, _ := strconv.ParseUint(field, 10, 32)
		ids = append(ids, uint32(id))
	}
	return ids
}

// Innermost returns the last number of a field such as NSpid: that of the task's own pid namespace.
func (s Status) Innermost(key string) int { return s.AtDepth(key, len(s.IDs(key))-1) }

// AtDepth returns the number that such a field has for a namespace so many levels below the reader's, or 0.
func (s Status) AtDepth(key string, depth int) int {
	if numbers := s.IDs(key); depth >= 0 && depth < len(numbers) {
		return int(numbers[depth])
	}
	return 0
}

// Dead reports whether the task has exited and only waits to be reaped.
func (s Status) Dead() bool {
	state := s.Text("State")
	return state == "" || state[0] == 'Z' || state[0] == 'X'
}

// Fields of /proc/PID/stat, numbered as in proc(5).
const (
	StatTerminal  = 7
	StatFlags     = 9
	StatStartTime = 22
)

// Stat returns one numeric field of a process's stat file.
func Stat(pid, field int) (uint64, error) {
	text, err := Read(Path(pid, "stat"))
	if err != nil {
		return 0, err
	}
	return StatField(text, field)
}

// StatField returns one numeric field of the text of a stat file.
func StatField(text []byte, field int) (uint64, error) {
	// The second field is the name, which may hold anything.
	fields := bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:])
	if len(fields) < field-2 {
		return 0, fmt.Errorf("a process's stat has no field %d", field)
	}
	n, err := strconv.ParseInt(string(fields[field-3]), 10, 64)
	return uint64(n), err
}

// Cgroups returns a process's cgroup for each v1 controller, and under "" the one for v2.
func Cgroups(pid int) (map[string]string, error) {
	text, err := Read(Path(pid, "cgroup"))
	groups := map[string]string{}
	for line := range strings.Lines(string(text)) {
		if parts := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(parts) == 3 {
			for controller := range strings.SplitSeq(parts[1], ",") {
				groups[controller] = parts[2]
			}
		}
	}
	return groups, err
}

// Cgroup returns a process's v2 cgroup, or "" if that cannot be read.
func Cgroup(pid int) string {
	groups, _ := Cgroups(pid)
	return groups[""]
}

// Numbers returns the numeric entries of a folder, such as a process's threads or descriptors.
func Numbers(dir string) ([]int, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(-1)
	return parseAll(names), err
}

// Threads lists a process's threads.
func Threads(pid int) ([]int, error) { return Numbers(Path(pid, "task")) }

// List returns the numbers in a file, such as a cgroup's processes.
func List(file string) ([]int, error) {
	text, err := Read(file)
	return parseAll(strings.Fields(string(text))), err
}

func parseAll(words []string) (numbers []int) {
	for _, word := range words {
		if n, err := strconv.Atoi(word); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// Strings returns a NUL-separated file, such as cmdline or environ.
func Strings(pid int, name string) ([]string, error) {
	text, err := Read(Path(pid, name))
	return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00"), err
}
