package bpf

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf/obj"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/landlock"
)

// As enum answer in c/trace/inspect.c.
const (
	answerUnknown = iota
	answerNo
	answerYes
	answerNoMore
)

const noLandlock = -1

var (
	errUnknown  = errors.New("the kernel does not tell")
	errUnloaded = errors.New("the program is no longer loaded")
)

// Inspector asks the kernel what it has no interface for. It is plain data, which works in any process of
// root's. If the process that made it has ended, its programs have gone, and are loaded anew.
type Inspector struct {
	Word, Filter ebpf.ProgramID
	// DomainWord says where Landlock keeps a thread's domain among the security modules' data.
	DomainWord int
}

var inspection struct {
	once     sync.Once
	programs obj.InspectPrograms
	err      error
}

// inspectPrograms loads the programs once, for as long as this process lives. types may be nil.
func inspectPrograms(types *btf.Cache) (*obj.InspectPrograms, error) {
	inspection.once.Do(func() {
		inspection.err = obj.LoadInspectObjects(&inspection.programs, &ebpf.CollectionOptions{Cache: types})
	})
	return &inspection.programs, inspection.err
}

// LoadInspector returns the process's Inspector, and loads its programs the first time.
var LoadInspector = sync.OnceValues(newInspector)

func newInspector() (Inspector, error) {
	in := Inspector{DomainWord: noLandlock}
	programs, err := inspectPrograms(nil)
	if err != nil {
		return in, fmt.Errorf("load the programs that inspect a caller: %w", err)
	}
	if in.Word, err = idOf(programs.HasOwnWord); err != nil {
		return in, err
	}
	if in.Filter, err = idOf(programs.FilterDefers); err != nil {
		return in, err
	}
	if _, absent := landlock.ABI(); absent == nil { // otherwise no thread has a domain
		if in.DomainWord, err = in.findDomainWord(); err != nil {
			return in, fmt.Errorf("find out how to tell a thread's Landlock domain: %w", err)
		}
	}
	return in, nil
}

func idOf(program *ebpf.Program) (ebpf.ProgramID, error) {
	info, err := program.Info()
	if err != nil {
		return 0, err
	}
	id, _ := info.ID() // every kernel with BTF has ids
	return id, nil
}

// findDomainWord puts a thread in a domain and looks for the first word that this changes. The place depends
// on which modules were turned on at boot.
func (in *Inspector) findDomainWord() (int, error) {
	const maxWords = 64
	var tid int
	entered, done := make(chan error), make(chan struct{})
	defer close(done)
	go func() {
		runtime.LockOSThread() // and never unlocked, so the thread and its domain end with the goroutine
		tid = unix.Gettid()
		if tid == os.Getpid() {
			entered <- errors.New("the main goroutine must be locked to the main thread")
			return
		}
		entered <- landlock.Domain{Handled: unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK}.Enforce()
		<-done
	}()
	if err := <-entered; err != nil {
		return 0, err
	}
	for word := range maxWords {
		answer, err := askAboutThread(in.Word, tid, word)
		if err != nil || answer == answerYes {
			return word, err
		}
	}
	return 0, errUnknown
}

// HasOwnDomain reports whether a thread is in a Landlock domain other than this process's.
func (in *Inspector) HasOwnDomain(tid int) (bool, error) {
	if in.DomainWord == noLandlock {
		return false, nil
	}
	answer, err := in.ask(&in.Word, tid, in.DomainWord)
	return answer == answerYes, err
}

// HasDeferringFilter reports whether a thread has a seccomp filter that this process has not, and that can
// leave a call to a tracer or a listener.
func (in *Inspector) HasDeferringFilter(tid int) (bool, error) {
	for filter := 0; ; filter++ {
		answer, err := in.ask(&in.Filter, tid, filter)
		if err != nil || answer != answerNo {
			return answer == answerYes, err
		}
	}
}

// CanFoldCase reports whether folders on an open file's file system can be made to ignore case, as with
// chattr +F. It needs no privilege, but [LoadInspector] must have succeeded in this process.
func CanFoldCase(fd int) (bool, error) {
	programs, err := inspectPrograms(nil)
	if err != nil {
		return false, err
	}
	answer, err := ask(programs.CanFoldCase, fd, 0)
	return answer == answerYes, err
}

// ask runs the program that one of in's own fields names. If that is gone, in becomes this process's own.
func (in *Inspector) ask(program *ebpf.ProgramID, tid, number int) (uint32, error) {
	answer, err := askAboutThread(*program, tid, number)
	if !errors.Is(err, errUnloaded) {
		return answer, err
	}
	own, err := LoadInspector()
	if err != nil {
		return answerUnknown, err
	}
	*in = own
	return askAboutThread(*program, tid, number)
}

func askAboutThread(id ebpf.ProgramID, tid, number int) (uint32, error) {
	program, err := ebpf.NewProgramFromID(id)
	if errors.Is(err, os.ErrNotExist) {
		return answerUnknown, errUnloaded
	}
	if err != nil {
		return answerUnknown, err
	}
	defer program.Close()
	dir, err := unix.Open(proc.Path(tid, ""), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return answerUnknown, err
	}
	defer unix.Close(dir)
	return ask(program, dir, number)
}

func ask(program *ebpf.Program, fd, number int) (uint32, error) {
	answer, err := program.Run(&ebpf.RunOptions{Context: [2]uint64{uint64(fd), uint64(number)}})
	if err == nil && answer == answerUnknown {
		err = errUnknown
	}
	return answer, err
}
