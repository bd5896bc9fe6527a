//go:build e2e

package conformance

import (
	"encoding/binary"
	"encoding/gob"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file is the puppet's own side.

// arg is an argument of a system call: a number, or a pointer to Data.
type arg struct {
	Number int
	Data   []byte
	// Pointers are written into Data, at these offsets.
	Pointers map[int]arg
	// Other takes turns with Data, during a loop.
	Other []byte
}

type sys struct {
	Number int
	Args   []arg
	// Opens says that the result is a descriptor, which a loop identifies and closes.
	Opens bool
}

// loop has each of Threads make the calls of Use, Rounds times, while another repeats Flip.
type loop struct {
	Use, Flip       []sys
	Threads, Rounds int
}

// tally is how one call of a loop went.
type tally struct {
	Errnos map[unix.Errno]int
	Inodes map[uint64]int
}

// order has one field set.
type order struct {
	Call *sys
	// Begin makes a call on a new thread and answers with its id. Finish, that id, gets the result.
	Begin  *sys
	Finish int
	Loop   *loop
	Script string
}

type result struct {
	Value int
	Errno unix.Errno
	// Args show what the kernel wrote.
	Args    []arg
	Output  string
	Tallies []tally
}

func obey() {
	runtime.GOMAXPROCS(1) // idle processors spin, which an emulated machine feels
	orders, results := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	begun := map[int]chan result{}
	for {
		var o order
		var r result
		switch {
		case orders.Decode(&o) != nil:
			return
		case o.Call != nil:
			r = o.Call.perform()
		case o.Begin != nil:
			thread, done := make(chan int), make(chan result, 1)
			go func() {
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				thread <- unix.Gettid()
				done <- o.Begin.perform()
			}()
			r.Value = <-thread
			begun[r.Value] = done
		case o.Finish != 0:
			r = <-begun[o.Finish]
		case o.Loop != nil:
			r.Tallies = o.Loop.perform()
		default:
			cmd := exec.Command("/bin/sh", "-ec", o.Script)
			out, _ := cmd.CombinedOutput() // the status tells
			r.Value, r.Output = cmd.ProcessState.ExitCode(), string(out)
		}
		if results.Encode(r) != nil {
			return
		}
	}
}

// word is sound because the decoder put Data on the heap, where nothing moves.
func (a arg) word() uintptr {
	if a.Data == nil {
		return uintptr(a.Number)
	}
	for offset, target := range a.Pointers {
		binary.NativeEndian.PutUint64(a.Data[offset:], uint64(target.word()))
	}
	return uintptr(unsafe.Pointer(&a.Data[0]))
}

func (s *sys) perform() result {
	var w [6]uintptr
	for i, a := range s.Args {
		w[i] = a.word()
	}
	value, _, errno := unix.Syscall6(uintptr(s.Number), w[0], w[1], w[2], w[3], w[4], w[5])
	return result{Value: int(value), Errno: errno, Args: s.Args}
}

func (l *loop) perform() []tally {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(l.Threads + 2))
	var stop atomic.Bool
	var flippers, users sync.WaitGroup
	repeat := func(step func()) {
		flippers.Go(func() {
			for !stop.Load() {
				step()
			}
		})
	}
	tallies := make([]tally, len(l.Use))
	for i, s := range l.Use {
		tallies[i] = tally{map[unix.Errno]int{}, map[uint64]int{}}
		for _, a := range s.Args {
			if a.Other != nil {
				turn, both := 0, [2][]byte{append([]byte{}, a.Data...), a.Other}
				repeat(func() {
					turn ^= 1
					copy(a.Data, both[turn])
				})
			}
		}
	}
	if len(l.Flip) > 0 {
		repeat(func() {
			for _, s := range l.Flip {
				s.perform()
			}
		})
	}
	var mu sync.Mutex
	for range l.Threads {
		users.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			for n := range l.Rounds * len(l.Use) {
				i := n % len(l.Use)
				r := l.Use[i].perform()
				var stat unix.Stat_t
				if l.Use[i].Opens && r.Errno == 0 {
					_ = unix.Fstat(r.Value, &stat) // inode 0 fails the test
					unix.Close(r.Value)
				}
				mu.Lock()
				tallies[i].Errnos[r.Errno]++
				if r.Errno == 0 {
					tallies[i].Inodes[stat.Ino]++
				}
				mu.Unlock()
			}
		})
	}
	users.Wait()
	stop.Store(true)
	flippers.Wait()
	return tallies
}
