package netfilter

import (
	"errors"
	"fmt"
	"net"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Cgroup is a cgroup of version 2.
type Cgroup struct {
	ID uint64
	// Depth is how far below the root of the caller's cgroup namespace it lies.
	Depth int
}

// rootLevel finds the level at which rules see the root of this cgroup namespace: older kernels count
// from the real root, which cannot be seen from inside. It sends itself datagrams until a rule for
// its own cgroup stops one, which also proves that such rules hold.
func (t *Table) rootLevel(own Cgroup) (level int, err error) {
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, err
	}
	defer socket.Close()
	self := socket.LocalAddr().(*net.UDPAddr)
	const maxLevel = 64
	for level := range maxLevel {
		// An earlier daemon's rules stay in force meanwhile. The first rebuild removes this chain with them.
		t.conn.AddTable(t.table)
		t.addHook("trial", nftables.ChainHookOutput)
		t.conn.FlushChain(t.chain("trial"))
		t.addRule("trial", isUDP,
			metaIs(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV4),
			exprs{load(expr.PayloadBaseNetworkHeader, 16, 4, word), equals(self.IP.To4()...)},
			exprs{load(expr.PayloadBaseTransportHeader, 2, 2, word), equals(byte(self.Port>>8), byte(self.Port))},
			exprs{ancestor(uint32(level + own.Depth)), equals(cgroupKey(own.ID)...), drop})
		if err := t.conn.commit(); err != nil {
			return 0, fmt.Errorf("add a rule with nft_socket: %w", err)
		}
		_, err := socket.WriteToUDP(nil, self)
		if errors.Is(err, unix.EPERM) {
			return level, nil
		}
		if err != nil {
			return 0, err
		}
	}
	return 0, errors.New("rules for a cgroup do not match its sockets")
}
