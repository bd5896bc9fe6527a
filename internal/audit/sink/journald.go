package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
)

const (
	journalSocket = "/run/systemd/journal/socket"
	// messageID marks agentd's records among its other lines in the journal.
	messageID = "7c1e5b0a93d64f28b6a4e0d2c85f3917"
)

// journald speaks the journal's native protocol: a datagram of fields for each record.
type journald struct {
	socket string
	format format
	conn   *net.UnixConn
}

func prepareJournald(c *Config, _ string, f format) (transport, error) {
	socket := cmp.Or(c.Address, journalSocket)
	if !filepath.IsAbs(socket) {
		return nil, errors.New("the address is not a socket's full path; remove it for " + journalSocket)
	}
	return &journald{socket: socket, format: f}, nil
}

func (j *journald) send(ctx context.Context, batch []record) (r receipt, err error) {
	if j.conn == nil {
		if j.conn, err = net.DialUnix("unixgram", nil, &net.UnixAddr{Name: j.socket}); err != nil {
			return r, err
		}
	}
	conn := j.conn
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := conn.SetWriteDeadline(time.Now().Add(timeout)); err != nil {
		return r, err
	}
	var entry []byte
	for ; r.done < len(batch); r.done++ {
		entry = j.appendEntry(entry[:0], &batch[r.done])
		_, err = conn.Write(entry)
		if errors.Is(err, unix.EMSGSIZE) || errors.Is(err, unix.ENOBUFS) {
			err = j.sendAsFile(entry)
		}
		if err != nil {
			break
		}
	}
	return r, err
}

// appendEntry needs only the protocol's plain form, since no value holds a newline.
func (j *journald) appendEntry(entry []byte, r *record) []byte {
	field := func(name, value string) {
		if value != "" {
			entry = append(entry, name+"="+text.Line(value)+"\n"...)
		}
	}
	field("MESSAGE", r.summary())
	field("MESSAGE_ID", messageID)
	field("PRIORITY", strconv.Itoa(int(r.severity())))
	field("SYSLOG_FACILITY", strconv.Itoa(facility))
	field("SYSLOG_IDENTIFIER", "agentd")
	field("AGENTD_SEQ", strconv.FormatUint(r.Seq, 10))
	field("AGENTD_TIME", r.Time.Format(timeLayout))
	field("AGENTD_KIND", string(r.Kind))
	field("AGENTD_OP", r.Op)
	field("AGENTD_VERDICT", string(r.Verdict))
	field("AGENTD_TARGET", r.Target)
	field("AGENTD_DETAIL", r.Detail)
	field("AGENTD_RULE", r.Rule)
	field("AGENTD_REASON", r.Reason)
	field("AGENTD_LAYER", r.Layer)
	field("AGENTD_COUNT", strconv.FormatUint(r.Count, 10))
	if r.Sandbox.ID != "" {
		field("AGENTD_SANDBOX_ID", r.Sandbox.ID)
		field("AGENTD_SANDBOX_NAME", r.Sandbox.Name)
		field("AGENTD_SANDBOX_UID", fmt.Sprint(r.Sandbox.UID))
		field("AGENTD_SANDBOX_USER", r.Sandbox.User)
		field("AGENTD_SANDBOX_CONTAINER", r.Sandbox.Container)
	}
	for _, label := range r.Sandbox.Labels.Entries() {
		field("AGENTD_LABEL", label) // a key need not be fit for a field's name, and the journal lets a field repeat
	}
	field("AGENTD_CAUSE", string(r.Cause))
	if r.Status.Known {
		field("AGENTD_STATUS", fmt.Sprint(r.Status.Code))
	}
	if r.Process != (audit.Actor{}) {
		field("AGENTD_PID", strconv.Itoa(r.Process.PID))
		field("AGENTD_UID", fmt.Sprint(r.Process.UID))
		field("AGENTD_EXE", r.Process.Exe)
	}
	return fmt.Appendf(entry, "AGENTD_RECORD=%s\n", j.format(r))
}

// sendAsFile passes an entry that is too long for a datagram in a sealed file.
func (j *journald) sendAsFile(entry []byte) error {
	fd, err := unix.MemfdCreate("journal-entry", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "journal-entry")
	defer file.Close()
	if _, err := file.Write(entry); err != nil {
		return err
	}
	const seals = unix.F_SEAL_SEAL | unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_WRITE
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals); err != nil {
		return err
	}
	// WriteMsgUnix refuses a connected datagram socket.
	raw, err := j.conn.SyscallConn()
	if err != nil {
		return err
	}
	waited := raw.Write(func(socket uintptr) bool {
		err = unix.Sendmsg(int(socket), nil, unix.UnixRights(fd), nil, unix.MSG_NOSIGNAL)
		return !errors.Is(err, unix.EAGAIN)
	})
	return cmp.Or(waited, err)
}

// confirm has nothing to ask: a datagram that was sent is in the journal's queue.
func (*journald) confirm(context.Context) error { return nil }

func (j *journald) close() {
	if j.conn != nil {
		j.conn.Close()
		j.conn = nil
	}
}
