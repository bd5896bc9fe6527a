// Package stdio puts a pipe in the place of agentctl's own output. A command that inherits it then writes through
// agentctl.
package stdio

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Filter copies in to out until in ends.
type Filter func(out io.Writer, in io.Reader) error

// Copy is the filter that changes nothing.
func Copy(out io.Writer, in io.Reader) error {
	_, err := io.Copy(out, in)
	return err
}

// Diversion is a pipe that stands in for some descriptors.
type Diversion struct {
	fds       []int
	originals []*os.File
	pipe      *os.File
	done      chan error
}

// Divert sends what is written to the descriptors through the filter, to where the first of them led.
func Divert(filter Filter, fds ...int) (*Diversion, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, fmt.Errorf("make a pipe for the command's output: %w", err)
	}
	defer unix.Close(ends[1])
	_ = unix.SetNonblock(ends[0], true) // valid arguments cannot fail
	d := &Diversion{pipe: os.NewFile(uintptr(ends[0]), "output"), done: make(chan error, 1)}
	for _, fd := range fds {
		if err := d.replace(fd, ends[1]); err != nil {
			err = fmt.Errorf("divert descriptor %d: %w", fd, err)
			return nil, errors.Join(err, d.putBack(), d.pipe.Close())
		}
	}
	go func() {
		err := filter(d.originals[0], &draining{pipe: d.pipe})
		d.pipe.Close() // if the filter has failed, writers must fail too, and not wait
		d.done <- err
	}()
	return d, nil
}

func (d *Diversion) replace(fd, with int) error {
	original, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return err
	}
	d.fds = append(d.fds, fd)
	d.originals = append(d.originals, os.NewFile(uintptr(original), "output"))
	return unix.Dup3(with, fd, 0)
}

func (d *Diversion) putBack() (err error) {
	for i, fd := range d.fds {
		err = errors.Join(err, unix.Dup3(int(d.originals[i].Fd()), fd, 0))
	}
	return err
}

// End puts the descriptors back, and waits until all that was written so far has passed. It does not wait for a
// process that still holds the pipe.
func (d *Diversion) End() error {
	err := d.putBack()
	_ = d.pipe.SetReadDeadline(time.Now()) // the filter may have ended already
	err = errors.Join(err, <-d.done)
	for _, original := range d.originals {
		original.Close()
	}
	return err
}

// draining reads a pipe until its deadline, and then only what it holds at that time.
type draining struct {
	pipe *os.File
	rest io.Reader
}

func (d *draining) Read(buffer []byte) (int, error) {
	if d.rest != nil {
		return d.rest.Read(buffer)
	}
	n, err := d.pipe.Read(buffer)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	raw, err := d.pipe.SyscallConn()
	if err != nil {
		return 0, err
	}
	var held int
	var failure error
	err = raw.Control(func(fd uintptr) { held, failure = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	if err := errors.Join(err, failure, d.pipe.SetReadDeadline(time.Time{})); err != nil {
		return 0, err
	}
	d.rest = io.LimitReader(d.pipe, int64(held))
	return d.rest.Read(buffer)
}
