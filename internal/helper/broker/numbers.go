package broker

import (
	"strconv"
	"sync"

	"github.com/agentd/agentd/internal/linux/proc"
)

// The broker goes by the host's numbers for processes, and so do events. A caller in a container has others.

// nobody stands for a number that no process has. It is above the kernel's limit.
const nobody = 1<<31 - 1

// maxNumbers bounds the numbers that are remembered.
const maxNumbers = 4096

// numberBook has the host's number of each thread that was in the sandbox when it was last listed, by the container's.
type numberBook struct {
	mu      sync.Mutex
	threads map[int]int
}

// insideNumber returns what the sandbox calls one of its processes or threads, or 0.
func (b *broker) insideNumber(pid int) int {
	status, _ := proc.ReadStatus(pid) // it may have ended
	return status.AtDepth("NSpid", b.container.Depth)
}

// isInit reports whether one of the sandbox's processes is the first of its container.
func (b *broker) isInit(pid int) bool { return b.container.Depth > 0 && b.insideNumber(pid) == 1 }

// insider translates a positive number if it is that of one of the sandbox's threads. Otherwise it returns a number
// that is none of theirs.
func (c *call) insider(number int) int {
	switch {
	case c.container.Depth == 0:
		return number
	case c.identified && number == c.task.insidePID:
		return c.task.pid
	case c.identified && number == c.task.insideTID:
		return int(c.Thread)
	}
	book := &c.numbers
	book.mu.Lock()
	defer book.mu.Unlock()
	if tid, known := book.threads[number]; known && c.insideNumber(tid) == number && c.inCgroup(tid) {
		return tid
	}
	if len(book.threads) > maxNumbers {
		clear(book.threads)
	}
	threads, _ := c.members(threadsFD) // if the cgroup is gone, so are they
	for _, tid := range threads {
		inside := c.insideNumber(tid)
		book.threads[inside] = tid
		if inside == number {
			return tid
		}
	}
	return nobody
}

// hostPID translates the number of a process or thread that the caller has named. Others than positive ones stay.
func (c *call) hostPID(number int) int {
	if number <= 0 {
		return number
	}
	if pid := c.insider(number); pid != nobody {
		return pid
	}
	return c.outsider(number)
}

// outsider finds one of the container's other processes, so that its refusal can name it.
func (c *call) outsider(number int) int {
	stat, err := proc.Read("/proc/" + strconv.Itoa(number) + "/stat")
	if err != nil {
		return nobody
	}
	started, err := proc.StatField(stat, proc.StatStartTime)
	if err != nil {
		return nobody
	}
	all, _ := proc.Numbers(proc.File("")) // in doubt it does not exist
	for _, pid := range all {
		if at, _ := proc.Stat(pid, proc.StatStartTime); at == started && c.insideNumber(pid) == number {
			return pid
		}
	}
	return nobody
}

// hostGroup translates the number of a process group, whose leader may have ended.
func (c *call) hostGroup(number int) int {
	if c.container.Depth == 0 {
		return number
	}
	members, _ := c.members(procsFD) // if the cgroup is gone, so are they
	for _, pid := range members {
		if status, _ := proc.ReadStatus(pid); status.AtDepth("NSpgid", c.container.Depth) == number {
			return status.AtDepth("NSpgid", 0)
		}
	}
	return c.hostPID(number)
}

// members lists the sandbox's processes or threads. Each reader of such a list needs a descriptor of its own.
func (b *broker) members(list int) ([]int, error) { return proc.List(linkTo(list)) }
