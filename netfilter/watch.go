package netfilter

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// pause keeps a program that removes the table on sight from making both spin.
const pause = 100 * time.Millisecond

// listen subscribes to changes of the ruleset, except those that own makes: they are many, and known.
func listen(own *netlink.Conn) (*netlink.Conn, error) {
	const senderAt = 12
	sender := binary.BigEndian.Uint32(native(own.PID())) // as the filter loads it
	filter, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: senderAt, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: sender, SkipFalse: 1},
		bpf.RetConstant{Val: 0},
		bpf.RetConstant{Val: 1<<32 - 1},
	})
	if err != nil {
		return nil, err
	}
	socket, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, err
	}
	err = errors.Join(socket.SetBPF(filter), socket.SetReadBuffer(16<<20), socket.JoinGroup(unix.NFNLGRP_NFTABLES))
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

// watch rebuilds the table whenever another program has touched it.
func (t *Table) watch() {
	buffer := make([]byte, 64<<10)
	touching := false // in a transaction whose end has not been announced yet
	whenReadable(t.changes, func() {
		touched := false
		overrun := drain(t.changes, buffer, func(m message) {
			// Every kind of object names its table in this attribute.
			if m.family == unix.NFPROTO_INET && string(m.attributes[unix.NFTA_TABLE_NAME]) == t.table.Name+"\x00" {
				touching = true
			}
			if m.typ == unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_NEWGEN {
				touched = touched || touching
				touching = false
			}
		})
		if !touched && !overrun {
			return
		}
		why := "Another program changed or removed it."
		if !touched && !touching {
			why = "Another program made more changes to the firewall than could be followed."
		}
		touching = false
		t.mu.Lock()
		t.repair(why)
		t.mu.Unlock()
		time.Sleep(pause)
	})
}
