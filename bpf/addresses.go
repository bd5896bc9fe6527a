package bpf

import (
	"errors"
	"log/slog"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// followAddresses keeps this host's addresses in a map, so that a sandbox can reach its own servers
// at any of them. An entry that is stale or missing opens nothing.
func (k *Kernel) followAddresses() error {
	changes, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR)
	if err != nil {
		return err
	}
	update := func() {
		if err := k.updateAddresses(); err != nil {
			slog.Warn("cannot follow this host's addresses; sandboxes may reach their own servers only over loopback", "error", err)
		}
	}
	update()
	go func() {
		for {
			if _, _, err := changes.Receive(); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			update()
		}
	}()
	return nil
}

func (k *Kernel) updateAddresses() error {
	addrs, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) { // then another change is on its way
		return err
	}
	own := map[netAddress]bool{}
	for _, a := range addrs {
		own[netAddress{Byte: [16]byte(a.IP.To16())}] = true
	}
	var gone []netAddress
	err = each(k.maps.OwnAddresses, func(a netAddress, _ bool) {
		if !own[a] {
			gone = append(gone, a)
		}
		delete(own, a)
	})
	return errors.Join(err, deleteAll(k.maps.OwnAddresses, gone), putAll(k.maps.OwnAddresses, own))
}
