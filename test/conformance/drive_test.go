//go:build e2e

package conformance

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"fmt"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/sysnames"
)

const (
	cwd = unix.AT_FDCWD
	// patience only turns a hang into a failure.
	patience = 3 * time.Minute
)

// puppet is the test's end of a puppet.
type puppet struct {
	*scene
	cmd *exec.Cmd
	// pid is the test's number for it, and own its own.
	pid, own int
	in, out  *os.File
	orders   *gob.Encoder
	results  *gob.Decoder
}

func (s *scene) startPuppet(cmd *exec.Cmd) *puppet {
	s.Helper()
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	if contained {
		s.container() // which must not start within itself
	}
	before := s.Within
	s.Within = s.amongPuppets
	in, out := s.StartPiped(cmd)
	s.Within = before
	p := &puppet{scene: s, cmd: cmd, in: in, out: out, orders: gob.NewEncoder(in), results: gob.NewDecoder(out)}
	s.Cleanup(func() {
		in.Close()
		out.Close()
		if cmd.ProcessState == nil {
			s.Wait(cmd)
		}
		if s.Failed() && complaints.Len() > 0 {
			s.Log(complaints.String())
		}
	})
	p.own = p.must("getpid")
	p.pid = s.outside(p.own)
	return p
}

func (p *puppet) ask(o order) result {
	p.Helper()
	p.Must(p.orders.Encode(o))
	return p.await()
}

// await returns the result of the last order.
func (p *puppet) await() (r result) {
	p.Helper()
	p.Must(p.out.SetReadDeadline(time.Now().Add(patience)))
	if err := p.results.Decode(&r); err != nil {
		p.Fatalf("the puppet did not answer: %v", err)
	}
	return r
}

// call spells a system call. An argument is an int, a string, a []byte, a []int64 or an arg.
func call(name string, args ...any) sys {
	s := sys{Number: -1, Opens: name == "openat"} // -1 gets ENOSYS, for a call that this architecture lacks
	if number, ok := sysnames.Number(name); ok {
		s.Number = number
	}
	for _, a := range args {
		switch a := a.(type) {
		case int:
			s.Args = append(s.Args, arg{Number: a})
		case string:
			s.Args = append(s.Args, arg{Data: []byte(a + "\x00")})
		case []byte:
			s.Args = append(s.Args, arg{Data: a})
		case []int64:
			s.Args = append(s.Args, arg{Data: words(a...)})
		case arg:
			s.Args = append(s.Args, a)
		default:
			panic(fmt.Sprintf("%s cannot take a %T", name, a))
		}
	}
	return s
}

func words(values ...int64) (data []byte) {
	for _, v := range values {
		data = binary.NativeEndian.AppendUint64(data, uint64(v))
	}
	return data
}

func ints(values ...int) (data []byte) {
	for _, v := range values {
		data = binary.NativeEndian.AppendUint32(data, uint32(v))
	}
	return data
}

func intAt(data []byte, offset int) int { return int(int32(binary.NativeEndian.Uint32(data[offset:]))) }

func (p *puppet) do(s sys) result {
	p.Helper()
	return p.ask(order{Call: &s})
}

func (p *puppet) try(name string, args ...any) unix.Errno {
	p.Helper()
	return p.do(call(name, args...)).Errno
}

func (p *puppet) must(name string, args ...any) int {
	p.Helper()
	r := p.do(call(name, args...))
	if r.Errno != 0 {
		p.Fatalf("%s%v: %v", name, args, r.Errno)
	}
	return r.Value
}

// using makes a call that returns a descriptor, uses that if use is set, and closes it.
func (p *puppet) using(open sys, use func(fd int) unix.Errno) (errno unix.Errno) {
	p.Helper()
	r := p.do(open)
	if r.Errno != 0 {
		return r.Errno
	}
	if use != nil {
		errno = use(r.Value)
	}
	p.must("close", r.Value)
	return errno
}

func opening(name string, flags int) sys { return call("openat", cwd, name, flags, 0o666) }

func (p *puppet) open(name string, flags int) unix.Errno {
	p.Helper()
	return p.using(opening(name, flags), nil)
}

func (p *puppet) read(fd int) string {
	p.Helper()
	r := p.do(call("read", fd, make([]byte, 256), 256))
	p.expect("read", r.Errno, 0)
	return string(r.Args[1].Data[:max(r.Value, 0)])
}

// sh runs a script in a child of the puppet's. Value is its status.
func (p *puppet) sh(script string) result {
	p.Helper()
	return p.ask(order{Script: script})
}

// works runs a script that must succeed.
func (p *puppet) works(script string) string {
	p.Helper()
	r := p.sh(script)
	if r.Value != 0 {
		p.Errorf("%q exited %d:\n%s", script, r.Value, r.Output)
	}
	return r.Output
}
