//go:build e2e

package conformance

import (
	"fmt"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
)

// withoutView is the policy of a sandbox that has no IPC namespace of its own.
const withoutView = "view: shared"

// ipcObjects is one object of each kind. All have the same key, which also names the POSIX queue.
type ipcObjects struct{ key, memory, semaphores, messages int }

func (o ipcObjects) queue() string { return fmt.Sprint("agentd-conformance-", o.key) }

// makeIPC has the puppet make its objects. It keeps the POSIX queue open.
func (p *puppet) makeIPC() ipcObjects {
	p.Helper()
	const flags = unix.IPC_CREAT | unix.IPC_EXCL | 0o600
	o := ipcObjects{key: 0x61000000 + p.pid}
	o.memory = p.must("shmget", o.key, 4096, flags)
	o.semaphores = p.must("semget", o.key, 1, flags)
	o.messages = p.must("msgget", o.key, flags)
	p.must("mq_open", o.queue(), unix.O_RDWR|unix.O_CREAT|unix.O_EXCL, 0o600, []int64{0, 1, 8, 0, 0, 0, 0, 0})
	p.Cleanup(func() { // they may be gone
		name := []byte(o.queue() + "\x00")
		_, _, _ = unix.Syscall(unix.SYS_MQ_UNLINK, uintptr(unsafe.Pointer(&name[0])), 0, 0)
		for _, remove := range o.removals()[:3] {
			remove.perform()
		}
	})
	return o
}

func (o ipcObjects) uses() []sys {
	const setValue = 16
	raise := []byte{0, 0, 1, 0, 0, 0} // struct sembuf
	return []sys{
		call("shmget", o.key, 0, 0), call("shmget", o.key, 4096, unix.IPC_CREAT|0o600),
		call("shmat", o.memory, 0, 0), call("shmctl", o.memory, unix.IPC_STAT, make([]byte, 256)),
		call("semget", o.key, 0, 0), call("semctl", o.semaphores, 0, setValue, 1),
		call("semop", o.semaphores, raise, 1), call("semtimedop", o.semaphores, raise, 1, 0),
		call("msgget", o.key, 0), call("msgsnd", o.messages, []int64{1, 7}, 8, unix.IPC_NOWAIT),
		call("msgrcv", o.messages, make([]byte, 16), 8, 0, unix.IPC_NOWAIT),
		call("mq_open", o.queue(), unix.O_RDONLY, 0, 0), call("mq_open", o.queue(), unix.O_RDWR|unix.O_CREAT, 0o600, 0),
	}
}

func (o ipcObjects) removals() []sys {
	return []sys{
		call("shmctl", o.memory, unix.IPC_RMID, 0), call("semctl", o.semaphores, 0, unix.IPC_RMID),
		call("msgctl", o.messages, unix.IPC_RMID, 0), call("mq_unlink", o.queue()),
	}
}

func TestOthersIPCIsClosed(t *testing.T) {
	each(t, bothWays, func(s *scene) {
		plain := s.unconfined()
		var o ipcObjects
		makeOthers := func(*puppet) {
			o = plain.makeIPC()
			plain.allows(o.uses()...)
		}
		s.beforeAttach = makeOthers // so they are younger than the tree
		p := s.confined(nil, withoutView)
		if !s.attached {
			makeOthers(p)
		}
		p.isKeptFrom(o.uses()...)
		p.isKeptFrom(o.removals()...)
		p.works("ipcs")
		refused := func(format string, name any) sought {
			return sought{audit.Process, audit.Deny, "ipc", fmt.Sprintf(format, name)}
		}
		s.recorded(refused("shared memory %d", o.memory), refused("semaphore set %d", o.semaphores),
			refused("message queue %d", o.messages), refused("message queue /%s", o.queue()))
		plain.allows(o.removals()...)
		s.expect("msgctl", p.try("msgctl", o.messages, unix.IPC_RMID, 0), unix.EINVAL)
		s.expect("msgget", p.try("msgget", o.key, 0), unix.ENOENT)
		s.expect("mq_unlink", p.try("mq_unlink", o.queue()), unix.ENOENT)
	})
}

func TestOwnIPCWorks(t *testing.T) {
	each(t, bothWays, func(s *scene) {
		p := s.confined(nil, withoutView)
		o := p.makeIPC()
		p.allows(o.uses()...)
		s.expect("a taken key", p.try("msgget", o.key, unix.IPC_CREAT|unix.IPC_EXCL), unix.EEXIST)
		s.expect("a taken name", p.try("mq_open", o.queue(), unix.O_CREAT|unix.O_EXCL, 0o600, 0), unix.EEXIST)
		queue := p.must("mq_open", o.queue(), unix.O_RDWR, 0, 0)
		p.must("mq_timedsend", queue, "hello", 5, 0, 0)
		p.must("mq_timedreceive", queue, make([]byte, 8), 8, 0, 0)
		p.allows(o.removals()...)
		p.works("for i in 1 2 3; do ipcrm -m $(ipcmk -M 4096 | tr -dc 0-9); done")
		p.must("shmat", o.memory, 0, 0) // it is removed, but still attached

		// The same key and name are another's now.
		plain := s.unconfined()
		plain.pid = p.pid
		p.isKeptFrom(plain.makeIPC().uses()...)
	})
}

func TestAnAttachedTreeKeepsItsIPC(t *testing.T) {
	each(t, bothWays[1:], func(s *scene) {
		var o ipcObjects
		s.beforeAttach = func(p *puppet) {
			o = p.makeIPC()
			p.allows(o.uses()...)
		}
		p := s.confined(nil, "")
		p.allows(o.uses()...)
		p.allows(o.removals()...)
	})
}

func TestAViewHasItsOwnIPC(t *testing.T) {
	each(t, bothWays[:1], func(s *scene) {
		s.needsView()
		plain, p := s.unconfined(), s.confined(nil, "")
		o := plain.makeIPC()
		for _, remove := range o.removals() {
			s.expect(remove.String(), p.do(remove).Errno, unix.EINVAL, unix.ENOENT)
		}
		plain.allows(o.removals()...)

		// Nothing is trapped, so the caller is the maker.
		const makerOffset = 80 // of shm_cpid
		segment := p.must("shmget", unix.IPC_PRIVATE, 4096, 0o600)
		status := p.do(call("shmctl", segment, unix.IPC_STAT, make([]byte, 256))).Args[2].Data
		if maker := intAt(status, makerOffset); maker != p.pid {
			s.Errorf("the segment was made by %d, not by %d", maker, p.pid)
		}
	})
}
