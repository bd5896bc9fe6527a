package broker

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A POSIX message queue is named in the caller's memory, so the broker opens and removes it. Its other calls take a
// descriptor.

// queueAttributes is struct mq_attr.
type queueAttributes [8]int64

func (c *call) mqOpen(name string, flags int, mode uint32, attributes *queueAttributes) (int, error) {
	text := append([]byte(name), 0)
	fd, _, errno := unix.Syscall6(unix.SYS_MQ_OPEN, uintptr(unsafe.Pointer(&text[0])), uintptr(flags),
		uintptr(mode), uintptr(unsafe.Pointer(attributes)), 0, 0)
	if errno != 0 {
		return noFD, errno
	}
	return c.keep(int(fd), nil)
}

func mqUnlink(name string) error {
	text := append([]byte(name), 0)
	return errorOf(unix.Syscall(unix.SYS_MQ_UNLINK, uintptr(unsafe.Pointer(&text[0])), 0, 0))
}

// inodeOf returns 0, which no queue has, if it fails.
func inodeOf(fd int) uint64 {
	var stat unix.Stat_t
	_ = unix.Fstat(fd, &stat)
	return stat.Ino
}

// checkQueue refuses an open queue unless the sandbox made it. Another may have taken its name since.
func (c *call) checkQueue(name string, fd int) error {
	if inode, known := c.ipc.queues[name]; !known || inode != inodeOf(fd) {
		return c.refuseIPC("message queue /" + name)
	}
	return nil
}

// openQueue is mq_open.
func (c *call) openQueue() (int, error) {
	if err := c.checkIPCNamespace(); err != nil {
		return 0, err
	}
	var name string
	var attributes *queueAttributes
	err := c.fetch(func(f *fetcher) {
		f.caller()
		name = f.string(c.Args[0])
		if c.Args[3] != 0 {
			attributes = new(queueAttributes)
			f.read(c.Args[3], memory(attributes))
		}
	})
	if err != nil {
		return 0, err
	}
	c.task.settings = settings{} // not every plan traps their changes
	if err := c.adoptUmask(); err != nil {
		return 0, err
	}
	c.ipc.mu.Lock()
	defer c.ipc.mu.Unlock()
	flags := c.int(1)
	creates := flags&unix.O_CREAT != 0
	for {
		if creates {
			number, err := c.createQueue(name, attributes)
			if !errors.Is(err, unix.EEXIST) || flags&unix.O_EXCL != 0 {
				return number, err
			}
		}
		fd, err := c.mqOpen(name, flags&^unix.O_CREAT, 0, nil)
		if creates && errors.Is(err, unix.ENOENT) {
			continue // it was removed between the two calls
		}
		if err == nil {
			err = c.checkQueue(name, fd)
		}
		if err != nil {
			return 0, err
		}
		return c.install(fd, true)
	}
}

func (c *call) createQueue(name string, attributes *queueAttributes) (int, error) {
	fd, err := c.mqOpen(name, c.int(1)|unix.O_EXCL, c.mode(2), attributes)
	if err != nil {
		return 0, err
	}
	number, err := c.install(fd, true)
	if err != nil {
		_ = mqUnlink(name) // at worst an empty queue stays
		return 0, err
	}
	c.ipc.queues[name] = inodeOf(fd)
	return number, nil
}

// unlinkQueue is mq_unlink.
func (c *call) unlinkQueue() (int, error) {
	if err := c.checkIPCNamespace(); err != nil {
		return 0, err
	}
	var name string
	if err := c.fetch(func(f *fetcher) { name = f.string(c.Args[0]) }); err != nil {
		return 0, err
	}
	c.ipc.mu.Lock()
	defer c.ipc.mu.Unlock()
	fd, err := c.mqOpen(name, unix.O_RDONLY, 0, nil)
	_, known := c.ipc.queues[name]
	switch {
	case err == nil:
		err = c.checkQueue(name, fd)
	case errors.Is(err, unix.EACCES) && known: // its mode hides its inode, so its name has to do
		err = nil
	case errors.Is(err, unix.EACCES):
		err = c.checkQueue(name, noFD)
	}
	if err != nil {
		return 0, err
	}
	delete(c.ipc.queues, name)
	return 0, mqUnlink(name)
}
