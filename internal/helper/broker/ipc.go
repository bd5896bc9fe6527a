package broker

import (
	"errors"
	"maps"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/linux/sysnames"
	"github.com/agentd/agentd/internal/linux/sysv"
)

// A sandbox without an IPC namespace of its own may use only the objects that it has made. The broker makes each, and
// so knows them. System V's other calls name an object in a register, which cannot change, so they may continue.

// IPC lists objects that are a sandbox's own.
type IPC struct {
	Objects []sysv.Object
	// Queues has the inode of each POSIX message queue, by its name without the slash.
	Queues map[string]uint64
}

// ownIPC is locked while an object is made or looked up, so that no thread finds one that is not yet noted.
type ownIPC struct {
	mu      sync.Mutex
	objects map[sysv.Object]bool
	queues  map[string]uint64 // as in IPC
	// untilPrune counts down the objects that are made.
	untilPrune int
}

// adopt notes what an attached tree had made.
func (o *ownIPC) adopt(made IPC) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, object := range made.Objects {
		o.objects[object] = true
	}
	maps.Copy(o.queues, made.Queues)
	return nil
}

// add forgets the objects that are gone long before their ids can come round again. It cannot do so at their removal,
// since shared memory can be attached for as long as anyone has it attached.
func (o *ownIPC) add(object sysv.Object) {
	o.untilPrune--
	if o.untilPrune < 0 {
		maps.DeleteFunc(o.objects, func(old sysv.Object, _ bool) bool { return !old.Exists() })
		o.untilPrune = len(o.objects)
	}
	o.objects[object] = true
}

func (o *ownIPC) has(object sysv.Object) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.objects[object]
}

func ipcTraps(add adder) {
	add("shmget", getObject(sysv.Memory, 2))
	add("shmat", useObject(sysv.Memory))
	add("shmctl", controlObject(sysv.Memory, 1))
	add("semget", getObject(sysv.Semaphores, 2))
	add("semop", useObject(sysv.Semaphores))
	add("semtimedop", useObject(sysv.Semaphores))
	add("semctl", controlObject(sysv.Semaphores, 2))
	add("msgget", getObject(sysv.Messages, 1))
	add("msgsnd", useObject(sysv.Messages))
	add("msgrcv", useObject(sysv.Messages))
	add("msgctl", controlObject(sysv.Messages, 1))
	add("mq_open", (*call).openQueue)
	add("mq_unlink", (*call).unlinkQueue)
}

// checkIPCNamespace returns errContinue for a caller in another namespace, where the broker can neither see nor act.
func (c *call) checkIPCNamespace() error {
	var own, callers unix.Stat_t
	if unix.Stat(proc.File("self/ns/ipc"), &own) != nil {
		return nil // the kernel has only one
	}
	err := c.fetch(func(f *fetcher) { f.fail(unix.Stat(proc.Path(int(c.Thread), "ns/ipc"), &callers)) })
	if err == nil && !sameFile(&own, &callers) {
		return errContinue
	}
	return err
}

func (c *call) refuseIPC(target string) error {
	facts := audit.Decided(audit.Process, "ipc", target, verdict.OthersIPC)
	facts.Detail = sysnames.Name(int(c.Number))
	c.record(facts)
	return unix.EACCES
}

// getObject handles a call that finds or makes an object by a key, and has its flags in this argument.
func getObject(kind sysv.Kind, flagsArg int) handler {
	return func(c *call) (int, error) {
		if err := c.checkIPCNamespace(); err != nil {
			return 0, err
		}
		key, size := c.int(0), c.Args[1]
		flags := c.int(flagsArg)
		c.ipc.mu.Lock()
		defer c.ipc.mu.Unlock()
		creates := key == unix.IPC_PRIVATE || flags&unix.IPC_CREAT != 0
		for {
			if creates {
				object, err := kind.Get(key, size, flags|unix.IPC_EXCL)
				if err == nil {
					c.ipc.add(object)
				}
				if !errors.Is(err, unix.EEXIST) || flags&unix.IPC_EXCL != 0 {
					return object.ID, err
				}
			}
			object, err := kind.Get(key, size, flags&^unix.IPC_CREAT)
			if err == nil && !c.ipc.objects[object] {
				return 0, c.refuseIPC(object.String())
			}
			if !creates || !errors.Is(err, unix.ENOENT) { // else it was removed between the two calls
				return object.ID, err
			}
		}
	}
}

// useObject handles a call whose first argument is an id.
func useObject(kind sysv.Kind) handler {
	return func(c *call) (int, error) {
		object := sysv.Object{Kind: kind, ID: c.int(0)}
		err := errContinue
		if !c.ipc.has(object) {
			err = c.checkIPCNamespace()
		}
		switch {
		case err != nil:
			c.markWaited()
			return 0, err
		case object.Exists():
			return 0, c.refuseIPC(object.String())
		}
		return 0, unix.EINVAL
	}
}

// controlObject handles a call that has a command in this argument.
func controlObject(kind sysv.Kind, commandArg int) handler {
	use := useObject(kind)
	return func(c *call) (int, error) {
		if kind.Lists(c.int(commandArg)) {
			return 0, errContinue
		}
		return use(c)
	}
}
