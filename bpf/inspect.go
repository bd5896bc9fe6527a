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

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/landlock"
)

//go:generate go tool bpf2go -target amd64,arm64 -cflags "-Wall -Werror -mcpu=v3" -no-global-types inspect inspect.c

// As enum answer in inspect.c.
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
	sync.Mutex
	programs  *inspectObjects // holding them keeps them loaded
	inspector Inspector
}

// LoadInspector returns the process's Inspector, and loads its programs the first time.
func LoadInspector() (Inspector, error) { return loadInspector(nil) }

// loadInspector is much quicker with the kernel's types at hand.
func loadInspector(types *btf.Cache) (Inspector, error) {
	inspection.Lock()
	defer inspection.Unlock()
	if inspection.programs != nil {
		return inspection.inspector, nil
	}
	programs := &inspectObjects{}
	if err := loadInspectObjects(programs, &ebpf.CollectionOptions{Cache: types}); err != nil {
		return Inspector{}, fmt.Errorf("load the programs that inspect a caller: %w", err)
	}
	inspector, err := newInspector(programs)
	if err != nil {
		return Inspector{}, errors.Join(err, programs.Close())
	}
	inspection.programs, inspection.inspector = programs, inspector
	return inspector, nil
}

func newInspector(programs *inspectObjects) (Inspector, error) {
	in := Inspector{DomainWord: noLandlock}
	for id, program := range map[*ebpf.ProgramID]*ebpf.Program{
		&in.Word: programs.HasOwnWord, &in.Filter: programs.FilterDefers,
	} {
		info, err := program.Info()
		if err != nil {
			return in, err
		}
		*id, _ = info.ID() // every kernel with BTF has ids
	}
	if _, absent := landlock.ABI(); absent != nil {
		return in, nil //nolint:nilerr // then no thread has a domain
	}
	var err error
	if in.DomainWord, err = in.findDomainWord(); err != nil {
		return in, fmt.Errorf("find out how to tell a thread's Landlock domain: %w", err)
	}
	return in, nil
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
	inspection.Lock()
	programs := inspection.programs
	inspection.Unlock()
	if programs == nil {
		return false, errUnknown
	}
	answer, err := ask(programs.CanFoldCase, fd, 0)
	return answer == answerYes, err
}

// ask runs the program that one of in's own fields names.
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
	} else if err != nil {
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
