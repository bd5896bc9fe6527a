package netfilter

import (
	"cmp"
	"encoding/binary"
	"maps"
	"net"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	// word is the first of the kernel's four-byte registers.
	word       = unix.NFT_REG32_00
	loopbackIf = 1
	tcpFlagsAt = 13
	tcpSYN     = 0x02
	tcpACK     = 0x10
)

// The labels, in a packet's priority, by which the BPF programs have the table end a packet on loopback.
// bpf/undelivered.h has the same numbers, and says why.
const (
	labelOffered uint32 = 0xa6e70000 + iota
	labelBounce
	labelDiscard
)

type exprs = []expr.Any

func native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func equals(data ...byte) expr.Any { return &expr.Cmp{Register: word, Data: data} }
func differs(data ...byte) expr.Any {
	return &expr.Cmp{Op: expr.CmpOpNeq, Register: word, Data: data}
}

func meta(key expr.MetaKey, register uint32) expr.Any {
	return &expr.Meta{Key: key, Register: register}
}

func load(base expr.PayloadBase, offset, size, register uint32) expr.Any {
	return &expr.Payload{Base: base, Offset: offset, Len: size, DestRegister: register}
}

func mask(register uint32, with ...byte) expr.Any {
	return &expr.Bitwise{SourceRegister: register, DestRegister: register, Len: uint32(len(with)), Mask: with, Xor: make([]byte, len(with))}
}

// ancestor loads the id of the cgroup, at a level, above the packet's socket.
func ancestor(level uint32) expr.Any {
	return &expr.Socket{Key: expr.SocketKeyCgroupv2, Level: level, Register: word}
}

func goTo(chain string) expr.Any { return &expr.Verdict{Kind: expr.VerdictGoto, Chain: chain} }

var (
	accept = &expr.Verdict{Kind: expr.VerdictAccept}
	drop   = &expr.Verdict{Kind: expr.VerdictDrop}
	isTCP  = exprs{meta(expr.MetaKeyL4PROTO, word), equals(unix.IPPROTO_TCP)}
	isUDP  = exprs{meta(expr.MetaKeyL4PROTO, word), equals(unix.IPPROTO_UDP)}
)

func (t *Table) chain(name string) *nftables.Chain {
	return &nftables.Chain{Table: t.table, Name: name}
}

// hook adds a chain that sees what the host sends, before NAT: rules name the address that was asked for.
func (t *Table) hook(name string) {
	c := t.chain(name)
	c.Type, c.Hooknum, c.Priority = nftables.ChainTypeFilter, nftables.ChainHookOutput, nftables.ChainPriorityMangle
	t.conn.AddChain(c)
}

func (t *Table) rule(chain string, parts ...exprs) {
	t.conn.AddRule(&nftables.Rule{Table: t.table, Chain: t.chain(chain), Exprs: slices.Concat(parts...)})
}

// layOut queues all that does not depend on the sandboxes.
func (t *Table) layOut() {
	t.members = &nftables.Set{Table: t.table, Name: "sandboxes", KeyType: nftables.TypeCGroupV2, KeyByteOrder: binaryutil.NativeEndian}
	t.marks = &nftables.Set{Table: t.table, Name: "marks", KeyType: nftables.TypeCGroupV2, KeyByteOrder: binaryutil.NativeEndian, IsMap: true, DataType: nftables.TypeMark}
	t.marks.Counter = true // of each sandbox's refused packets
	t.proxies = &nftables.Set{Table: t.table, Name: "proxies", KeyType: nftables.TypeCGroupV2, KeyByteOrder: binaryutil.NativeEndian}
	t.conn.check(t.conn.AddSet(t.proxies, nil))
	t.conn.check(t.conn.AddSet(t.members, nil))
	t.conn.check(t.conn.AddSet(t.marks, nil))
	for _, name := range []string{"sandboxed", "judge", "refuse"} {
		t.conn.AddChain(t.chain(name))
	}
	// This one comparison is all that other processes' packets meet.
	t.hook("output")
	t.rule("output", exprs{ancestor(t.level), equals(cgroupKey(t.tree)...), goTo("sandboxed")})

	// Only the segment that asks for a connection is judged, so nothing needs tracking.
	t.rule("sandboxed", isTCP, exprs{load(expr.PayloadBaseTransportHeader, tcpFlagsAt, 1, word), mask(word, tcpSYN|tcpACK), differs(tcpSYN), accept})
	// A tunnel's outer packet still belongs to the socket of the inner one, which has been judged. It
	// is of another protocol, or has a link-layer header from its way through the tunnel.
	t.rule("sandboxed", exprs{meta(expr.MetaKeyL4PROTO, word), differs(unix.IPPROTO_TCP), meta(expr.MetaKeyL4PROTO, word), differs(unix.IPPROTO_UDP), accept})
	t.rule("sandboxed", isUDP, exprs{load(expr.PayloadBaseLLHeader, 0, 1, word), &expr.Cmp{Op: expr.CmpOpGte, Register: word, Data: []byte{0}}, accept})
	t.rule("sandboxed", exprs{ancestor(t.level + 1), &expr.Lookup{SourceRegister: word, SetName: t.members.Name, Invert: true}, goTo("refuse")})
	// What stays on the host is judged by whose socket receives it, which cannot be seen from here.
	t.rule("sandboxed", exprs{
		meta(expr.MetaKeyOIF, word), equals(native(loopbackIf)...),
		&expr.Immediate{Register: word, Data: native(labelOffered)},
		&expr.Meta{Key: expr.MetaKeyPRIORITY, SourceRegister: true, Register: word},
		accept,
	})
	// The proxy for a sandbox's credentials is not under its rules.
	t.rule("sandboxed", exprs{ancestor(t.level + 2), &expr.Lookup{SourceRegister: word, SetName: t.proxies.Name}, accept})
	t.rule("sandboxed", exprs{goTo("judge")})

	// The mark tells the daemon whose packet it was.
	t.rule("refuse", exprs{
		ancestor(t.level + 1), &expr.Lookup{SourceRegister: word, SetName: t.marks.Name, DestRegister: word, IsDestRegSet: true},
		&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: word},
		&expr.Log{Key: 1<<unix.NFTA_LOG_GROUP | 1<<unix.NFTA_LOG_QTHRESHOLD, Group: t.log.group, QThreshold: 1},
	})
	t.rule("refuse", isTCP, exprs{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
	// The sender of a dropped datagram gets EPERM. An ICMP error would fail its next call as well.
	t.rule("refuse", exprs{drop})

	t.layOutLabels()
}

// layOutLabels queues the chains that end the packets which the BPF programs have labelled.
func (t *Table) layOutLabels() {
	input := t.chain("input")
	input.Type = nftables.ChainTypeFilter
	input.Hooknum = nftables.ChainHookInput
	input.Priority = nftables.ChainPriorityMangle
	t.conn.AddChain(input)
	t.conn.AddChain(t.chain("loopback"))
	// This one comparison is all that packets from other hosts meet.
	t.rule("input", exprs{meta(expr.MetaKeyIIF, word), equals(native(loopbackIf)...), goTo("loopback")})

	labelled := func(label uint32) exprs { return exprs{meta(expr.MetaKeyPRIORITY, word), equals(native(label)...)} }
	unreachable := &expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}
	t.rule("loopback", labelled(labelDiscard), exprs{drop})
	t.rule("loopback", labelled(labelBounce), isTCP, exprs{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
	t.rule("loopback", labelled(labelBounce), exprs{unreachable})
}

func (t *Table) newSet(s shape) *nftables.Set {
	address := nftables.TypeIPAddr
	if s.ipv6 {
		address = nftables.TypeIP6Addr
	}
	set := &nftables.Set{Table: t.table, Name: s.String(), KeyType: nftables.MustConcatSetType(nftables.TypeCGroupV2, address, nftables.TypeInetProto, nftables.TypeInetService)}
	t.conn.check(t.conn.AddSet(set, nil))
	return set
}

// writeJudge queues the chain that searches the sets.
func (t *Table) writeJudge() {
	t.conn.FlushChain(t.chain("judge"))
	for _, s := range slices.SortedFunc(maps.Keys(t.sets), func(a, b shape) int { return cmp.Or(cmp.Compare(a.list, b.list), cmp.Compare(a.String(), b.String())) }) {
		family, offset, size := byte(unix.NFPROTO_IPV4), uint32(16), uint32(net.IPv4len)
		if s.ipv6 {
			family, offset, size = unix.NFPROTO_IPV6, 24, net.IPv6len
		}
		field := func(base expr.PayloadBase, offset, size, register uint32, bits uint8) exprs {
			if uint32(bits) == 8*size {
				return exprs{load(base, offset, size, register)}
			}
			return exprs{load(base, offset, size, register), mask(register, net.CIDRMask(int(bits), 128)[:size]...)}
		}
		verdict := expr.Any(accept)
		if s.list == denied {
			verdict = goTo("refuse")
		}
		t.rule("judge",
			exprs{meta(expr.MetaKeyNFPROTO, word), equals(family), ancestor(t.level + 1)},
			field(expr.PayloadBaseNetworkHeader, offset, size, word+2, s.addrBits),
			exprs{meta(expr.MetaKeyL4PROTO, word+2+size/4)},
			field(expr.PayloadBaseTransportHeader, 2, 2, word+3+size/4, s.portBits),
			exprs{&expr.Lookup{SourceRegister: word, SetName: s.String()}, verdict})
	}
	t.rule("judge", exprs{goTo("refuse")})
}
