//go:build e2e

package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// attachProgram is the name under which the test binary is a target. Each mode prints a line when
// it is ready, and answers lines on its standard input.
const attachProgram = "attach-target"

func init() {
	if filepath.Base(os.Args[0]) != attachProgram {
		return
	}
	modes := map[string]func(){
		"blocked":     attachBlocked,
		"brief":       func() { time.Sleep(time.Millisecond) },
		"busy":        attachBusy,
		"exec":        attachExec,
		"forks":       attachForks,
		"headless":    attachHeadless,
		"mapped-ring": attachRing,
		"probe":       survivalProbe,
		"ring":        attachRing,
		"sockets":     attachSockets,
		"threads":     attachThreads,
		"untraceable": attachUntraceable,
		"vfork":       attachVfork,
	}
	modes[os.Args[1]]()
	os.Exit(0)
}

var attachInput = bufio.NewScanner(os.Stdin)

func attachMust[T any](value T, err error) T {
	attachCheck(err)
	return value
}

func attachCheck(err error) {
	if err != nil {
		fmt.Println("failed:", err)
		os.Exit(1)
	}
}

// attachKeyRefused says whether the calling thread is kept from the key.
func attachKeyRefused() bool {
	_, err := os.ReadFile(os.Getenv("HOME") + "/.ssh/id_ed25519")
	return errors.Is(err, unix.EACCES)
}

func attachAnswer(refused func() bool) {
	fmt.Println("ready")
	for attachInput.Scan() {
		if refused() {
			fmt.Println("refused")
		} else {
			fmt.Println("read")
		}
	}
}

// attachCompute keeps integer and floating-point registers live for a while.
func attachCompute(seed uint64) (uint64, float64) {
	a := seed
	b := ^seed
	c := seed << 7
	d := seed * 31
	x := float64(seed)
	y := 0.5
	z := 1.25
	for i := range uint64(2000) {
		a, b = b*6364136223846793005+i, c^a>>13
		c, d = d+b<<3, a^c
		x, y = y*0.75+math.Sqrt(z+float64(a&0xff)), z-x/8+float64(b&0xf)
		z = math.Abs(x-y) + 1
	}
	return a ^ b ^ c ^ d, x + y + z
}

// attachBusy checks its own arithmetic on three threads. After a line each checks some more, and
// tries the key.
func attachBusy() {
	var started, finished sync.WaitGroup
	var stop, read atomic.Bool
	for seed := range uint64(3) {
		whole, fraction := attachCompute(seed + 1)
		started.Add(1)
		finished.Go(func() {
			runtime.LockOSThread()
			started.Done()
			for left := 3; left > 0; {
				if w, f := attachCompute(seed + 1); w != whole || f != fraction {
					attachCheck(errors.New("a result changed"))
				}
				if stop.Load() {
					left--
				}
				_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // leave the daemon some of a small machine
			}
			read.CompareAndSwap(false, !attachKeyRefused())
		})
	}
	started.Wait()
	attachAnswer(func() bool {
		stop.Store(true)
		finished.Wait()
		return !read.Load()
	})
}

// attachRepeat does something on two goroutines, again and again, until a line comes.
func attachRepeat(do func()) {
	var stop atomic.Bool
	var running sync.WaitGroup
	for range 2 {
		running.Go(func() {
			for !stop.Load() {
				do()
			}
		})
	}
	attachAnswer(func() bool {
		stop.Store(true)
		running.Wait()
		return attachKeyRefused()
	})
}

func attachThreads() {
	attachRepeat(func() {
		var thread sync.WaitGroup
		thread.Go(runtime.LockOSThread) // a goroutine that ends locked takes its thread along
		thread.Wait()
	})
}

// attachForks starts threaded children that exit, or call exec from a second thread.
func attachForks() {
	attachRepeat(func() {
		for _, mode := range []string{"brief", "exec"} {
			attachCheck(exec.Command(os.Args[0], mode).Run())
		}
	})
}

func attachExec() {
	go func() { attachCheck(syscall.Exec("/bin/true", []string{"true"}, nil)) }()
	time.Sleep(time.Hour)
}

// attachBlocked makes three calls that do not retry, and prints how each ends. A line ends two.
func attachBlocked() {
	var pipes [2][2]int
	attachCheck(errors.Join(unix.Pipe(pipes[0][:]), unix.Pipe(pipes[1][:])))
	epoll := attachMust(unix.EpollCreate1(0))
	attachCheck(unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, pipes[1][0], &unix.EpollEvent{Events: unix.EPOLLIN, Fd: 42}))
	for _, call := range []func(){
		func() { fmt.Println("sleep", unix.Nanosleep(&unix.Timespec{Sec: 3600}, nil)) },
		func() {
			text := make([]byte, 4)
			_, err := unix.Read(pipes[0][0], text)
			fmt.Println("read", string(text), err)
		},
		func() {
			events := make([]unix.EpollEvent, 1)
			_, err := unix.EpollWait(epoll, events, -1)
			fmt.Println("epoll", events[0].Fd, err)
		},
	} {
		go func() {
			runtime.LockOSThread()
			attachCheck(unix.PthreadSigmask(unix.SIG_BLOCK,
				&unix.Sigset_t{Val: [16]uint64{1 << (unix.SIGURG - 1)}}, nil))
			fmt.Println(unix.Gettid())
			call()
		}()
	}
	for i := 0; attachInput.Scan(); i++ {
		attachMust(unix.Write(pipes[i][1], attachInput.Bytes()))
	}
}

// attachVfork cannot be stopped until its child has read a byte and exited.
func attachVfork() {
	debug.SetGCPercent(-1)
	ready := []byte("waiting\n")
	child, _, errno := syscall.RawSyscall(unix.SYS_CLONE, uintptr(unix.CLONE_VFORK|unix.SIGCHLD), 0, 0)
	if errno != 0 {
		attachCheck(errno)
	} else if child == 0 {
		_, _, _ = syscall.RawSyscall(unix.SYS_WRITE, 1, uintptr(unsafe.Pointer(&ready[0])), uintptr(len(ready)))
		_, _, _ = syscall.RawSyscall(unix.SYS_READ, 0, uintptr(unsafe.Pointer(&ready[0])), 1)
		_, _, _ = syscall.RawSyscall(unix.SYS_EXIT_GROUP, 7, 0, 0)
	}
	var status unix.WaitStatus
	attachMust(unix.Wait4(int(child), &status, 0, nil))
	if status.ExitStatus() != 7 {
		attachCheck(fmt.Errorf("the child ended with %#x", status))
	}
	attachAnswer(attachKeyRefused)
}

func attachUntraceable() {
	attachCheck(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
	attachAnswer(attachKeyRefused)
}

// attachHeadless outlives its main thread.
func attachHeadless() {
	go func() {
		for !attachStatus(os.Getpid()).Dead() {
			time.Sleep(time.Millisecond)
		}
		attachAnswer(attachKeyRefused)
	}()
	_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
}

func attachRing() {
	var parameters [120]byte
	ring, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&parameters)), 0)
	if errno != 0 {
		attachCheck(errno)
	}
	if os.Args[1] == "mapped-ring" {
		attachMust(unix.Mmap(int(ring), 0, 64, unix.PROT_READ, unix.MAP_SHARED))
		attachCheck(unix.Close(int(ring)))
	}
	attachAnswer(attachKeyRefused)
}
