// Package addrclass says how far an address reaches.
package addrclass

import (
	"net/netip"
	"slices"
	"strings"
)

// Class decides which rules can allow an address.
type Class int

// The classes.
const (
	Public Class = iota
	// Private addresses are out of a wildcard's reach.
	Private
	// Link addresses are out of any name's reach: link-local, multicast, or a cloud's metadata service.
	Link
)

// prefixes returns a test for a list of ranges, with spaces between them.
func prefixes(list string) func(netip.Addr) bool {
	var parsed []netip.Prefix
	for s := range strings.FieldsSeq(list) {
		parsed = append(parsed, netip.MustParsePrefix(s))
	}
	return func(a netip.Addr) bool {
		return slices.ContainsFunc(parsed, func(p netip.Prefix) bool { return p.Contains(a) })
	}
}

var (
	// Metadata services that do not sit on a link-local address: AWS, Google, Alibaba, Azure, Oracle.
	isMetadata = prefixes("fd00:ec2::/32 fd20:ce::254/128 100.100.100.200/32 168.63.129.16/32 192.0.0.192/32")
	// Beyond RFC 1918 and 4193: shared address space, protocol assignments, benchmarking, reserved,
	// site-local, and NAT64 for local use.
	isInternal = prefixes("100.64.0.0/10 192.0.0.0/24 198.18.0.0/15 240.0.0.0/4 fec0::/10 64:ff9b:1::/48")
	isNAT64    = prefixes("64:ff9b::/96")
	isThisHost = prefixes("0.0.0.0/8 ::/128") // a connection to these goes to loopback
)

// Of returns the class of an address.
func Of(a netip.Addr) Class {
	a = a.Unmap().WithZone("")
	if isNAT64(a) {
		a = netip.AddrFrom4([4]byte(a.AsSlice()[12:]))
	}
	switch {
	case a.IsLinkLocalUnicast(), a.IsMulticast(), isMetadata(a), isThisHost(a):
		return Link
	case a.IsPrivate(), a.IsLoopback(), isInternal(a):
		return Private
	}
	return Public
}
