package inject

import (
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"
)

// The tracers below must be able to end, which the main thread cannot.
func init() { runtime.LockOSThread() }

func TestTracerThatDies(t *testing.T) {
	for name, row := range map[string]struct {
		last func(*Tree) error
		want string
	}{
		"after a borrowing": {func(tree *Tree) error { return tree.Processes[0].Threads[0].Borrow(func(*Caller) {}) }, "exit status 0"},
		"in a borrowing":    {func(tree *Tree) error { return tree.Processes[0].Threads[0].Borrow(func(*Caller) { runtime.Goexit() }) }, "signal: killed"},
		"after the commit":  {(*Tree).Commit, "signal: killed"},
	} {
		t.Run(name, func(t *testing.T) {
			target := exec.Command("cat")
			input, err := target.StdinPipe()
			if err == nil {
				err = target.Start()
			}
			if err != nil {
				t.Fatal(err)
			}
			tracer := make(chan int)
			go func() {
				runtime.LockOSThread() // and so the thread ends with the goroutine
				defer func() { tracer <- syscall.Gettid() }()
				tree, err := Stop(target.Process.Pid, func(int) error { return nil })
				if err == nil {
					err = row.last(tree)
				}
				if err != nil {
					t.Error(err)
				}
			}()
			// Waiting sooner would collect the stops, which are the tracer's.
			for tid := <-tracer; syscall.Tgkill(syscall.Getpid(), tid, 0) == nil; {
				time.Sleep(time.Millisecond)
			}
			input.Close()
			_ = target.Wait() // the state tells
			if got := target.ProcessState.String(); got != row.want {
				t.Errorf("the target ended with %q, want %q", got, row.want)
			}
		})
	}
}
