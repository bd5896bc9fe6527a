package bpf

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/cilium/ebpf"

	"github.com/agentd/agentd/bpf/obj"
)

func each[K, V comparable](m *ebpf.Map, do func(K, V)) error {
	var key K
	var value V
	entries := m.Iterate()
	for entries.Next(&key, &value) {
		do(key, value)
	}
	return entries.Err()
}

func putAll[K comparable, V any](m *ebpf.Map, entries map[K]V) error {
	for key, value := range entries {
		if err := m.Put(key, value); err != nil {
			return err
		}
	}
	return nil
}

func deleteAll[K comparable](m *ebpf.Map, keys []K) error {
	for _, key := range keys {
		if err := m.Delete(key); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return err
		}
	}
	return nil
}

func toAddress(a netip.Addr) obj.NetAddress { return obj.NetAddress{Byte: a.As16()} }

func fromAddress(a obj.NetAddress) netip.Addr { return netip.AddrFrom16(a.Byte).Unmap() }

func fromEndpoint(a obj.NetAddress, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(fromAddress(a), port)
}

// networkOrder turns a port into the number that lies in memory as it does on the wire, and back.
func networkOrder(port uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, port))
}
