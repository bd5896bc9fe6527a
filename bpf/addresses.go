package bpf

import (
	"errors"
	"log/slog"
	"net"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf/obj"
)

// followAddresses keeps this host's addresses in a map, so that a sandbox can reach its own servers
// at any of them. An entry that is stale or missing opens nothing.
func (k *Kernel) followAddresses() error {
	const groups = unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR
	changes, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Groups: groups})
	if err != nil {
		return err
	}
	update := func() {
		if err := k.updateAddresses(); err != nil {
			slog.Warn("cannot follow this host's addresses; sandboxes may reach their own servers only over loopback",
				"error", err)
		}
	}
	update()
	go func() {
		for {
			if _, err := changes.Receive(); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			update()
		}
	}()
	return nil
}

func (k *Kernel) updateAddresses() error {
	addrs, err := net.InterfaceAddrs() // if a change disturbs the listing, another update follows
	if err != nil {
		return err
	}
	own := map[obj.NetAddress]bool{}
	for _, a := range addrs {
		if a, ok := a.(*net.IPNet); ok {
			own[obj.NetAddress{Byte: [16]byte(a.IP.To16())}] = true
		}
	}
	var gone []obj.NetAddress
	err = each(k.maps.OwnAddresses, func(a obj.NetAddress, _ bool) {
		if !own[a] {
			gone = append(gone, a)
		}
		delete(own, a)
	})
	return errors.Join(err, deleteAll(k.maps.OwnAddresses, gone), putAll(k.maps.OwnAddresses, own))
}
