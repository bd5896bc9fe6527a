package netfilter

import (
	"cmp"
	"maps"
	"net"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	loopbackIf = 1
	tcpFlagsAt = 13
	tcpSYN     = 0x02
	tcpACK     = 0x10
)

// The labels, in a packet's priority, by which the BPF programs have the table end a packet on loopback.
// bpf/c/net/undelivered.h has the same numbers, and says why.
const (
	labelOffered uint32 = 0xa6e70000 + iota
	labelBounce
	labelDiscard
)

func (t *Table) chain(name string) *nftables.Chain {
	return &nftables.Chain{Table: t.table, Name: name}
}

// addHook adds a chain that sees packets before NAT: rules name the address that was asked for.
func (t *Table) addHook(name string, hook *nftables.ChainHook) {
	t.conn.AddChain(&nftables.Chain{
		Table: t.table, Name: name,
		Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: nftables.ChainPriorityMangle,
	})
}

func (t *Table) addRule(chain string, parts ...exprs) {
	t.conn.AddRule(&nftables.Rule{Table: t.table, Chain: t.chain(chain), Exprs: slices.Concat(parts...)})
}

func (t *Table) cgroupSet(name string) *nftables.Set {
	return &nftables.Set{
		Table: t.table, Name: name, KeyType: nftables.TypeCGroupV2, KeyByteOrder: binaryutil.NativeEndian,
	}
}

// addFixedParts queues the sets, chains and rules that do not depend on the sandboxes.
func (t *Table) addFixedParts() {
	t.proxies = t.cgroupSet("proxies")
	t.members = t.cgroupSet("sandboxes")
	t.marks = t.cgroupSet("marks")
	t.marks.IsMap, t.marks.DataType = true, nftables.TypeMark
	t.marks.Counter = true // of each sandbox's refused packets
	for _, set := range []*nftables.Set{t.proxies, t.members, t.marks} {
		t.conn.note(t.conn.AddSet(set, nil))
	}
	for _, name := range []string{"sandboxed", "judge", "refuse"} {
		t.conn.AddChain(t.chain(name))
	}
	// This one comparison is all that other processes' packets meet.
	t.addHook("output", nftables.ChainHookOutput)
	t.addRule("output", exprs{ancestor(t.level), equals(cgroupKey(t.config.Tree.ID)...), goTo("sandboxed")})

	// Only the segment that asks for a connection is judged, so nothing needs tracking.
	t.addRule("sandboxed", isTCP, exprs{
		load(expr.PayloadBaseTransportHeader, tcpFlagsAt, 1, word), mask(word, tcpSYN|tcpACK), differs(tcpSYN), accept,
	})
	// A tunnel's outer packet still belongs to the socket of the inner one, which has been judged. It
	// is of another protocol, or has a link-layer header from its way through the tunnel.
	protocol := meta(expr.MetaKeyL4PROTO, word)
	t.addRule("sandboxed", exprs{protocol, differs(unix.IPPROTO_TCP), protocol, differs(unix.IPPROTO_UDP), accept})
	anyByte := &expr.Cmp{Op: expr.CmpOpGte, Register: word, Data: []byte{0}}
	t.addRule("sandboxed", isUDP, exprs{load(expr.PayloadBaseLLHeader, 0, 1, word), anyByte, accept})
	unknown := &expr.Lookup{SourceRegister: word, SetName: t.members.Name, Invert: true}
	t.addRule("sandboxed", exprs{ancestor(t.level + 1), unknown, goTo("refuse")})
	// What stays on the host is judged by whose socket receives it, which cannot be seen from here.
	t.addRule("sandboxed", metaIs(expr.MetaKeyOIF, native(loopbackIf)...),
		exprs{&expr.Immediate{Register: word, Data: native(labelOffered)}, setMeta(expr.MetaKeyPRIORITY), accept})
	// The proxy for a sandbox's credentials is not under its rules.
	t.addRule("sandboxed", exprs{ancestor(t.level + 2), inSet(t.proxies.Name), accept})
	t.addRule("sandboxed", exprs{goTo("judge")})

	// The mark tells the daemon whose packet it was.
	t.addRule("refuse", exprs{
		ancestor(t.level + 1),
		&expr.Lookup{SourceRegister: word, SetName: t.marks.Name, DestRegister: word, IsDestRegSet: true},
		setMeta(expr.MetaKeyMARK),
		&expr.Log{Key: 1<<unix.NFTA_LOG_GROUP | 1<<unix.NFTA_LOG_QTHRESHOLD, Group: t.log.group, QThreshold: 1},
	})
	t.addRule("refuse", isTCP, exprs{reset})
	// The sender of a dropped datagram gets EPERM. An ICMP error would fail its next call as well.
	t.addRule("refuse", exprs{drop})

	t.addLabelChains()
}

// addLabelChains queues the chains that end the packets which the BPF programs have labelled.
func (t *Table) addLabelChains() {
	t.addHook("input", nftables.ChainHookInput)
	t.conn.AddChain(t.chain("loopback"))
	// This one comparison is all that packets from other hosts meet.
	t.addRule("input", metaIs(expr.MetaKeyIIF, native(loopbackIf)...), exprs{goTo("loopback")})

	bounced := metaIs(expr.MetaKeyPRIORITY, native(labelBounce)...)
	unreachable := &expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}
	t.addRule("loopback", metaIs(expr.MetaKeyPRIORITY, native(labelDiscard)...), exprs{drop})
	t.addRule("loopback", bounced, isTCP, exprs{reset})
	t.addRule("loopback", bounced, exprs{unreachable})
}

func (t *Table) addSet(s shape) *nftables.Set {
	address := nftables.TypeIPAddr
	if s.ipv6 {
		address = nftables.TypeIP6Addr
	}
	key := nftables.MustConcatSetType(nftables.TypeCGroupV2, address, nftables.TypeInetProto, nftables.TypeInetService)
	set := &nftables.Set{Table: t.table, Name: s.String(), KeyType: key}
	t.conn.note(t.conn.AddSet(set, nil))
	return set
}

// writeJudge queues the chain that searches the sets.
func (t *Table) writeJudge() {
	t.conn.FlushChain(t.chain("judge"))
	for _, s := range slices.SortedFunc(maps.Keys(t.sets), shape.compare) {
		t.addRule("judge", s.rule(t.level+1))
	}
	t.addRule("judge", exprs{goTo("refuse")})
}

// compare gives the order in which the sets are searched.
func (s shape) compare(other shape) int {
	return cmp.Or(cmp.Compare(s.list, other.list), cmp.Compare(s.String(), other.String()))
}

// rule searches the shape's set. It builds an entry's key in the registers, from the cgroup at level.
func (s shape) rule(level uint32) exprs {
	family := byte(unix.NFPROTO_IPV4)
	offset, size := uint32(16), uint32(net.IPv4len)
	if s.ipv6 {
		family = unix.NFPROTO_IPV6
		offset, size = 24, net.IPv6len
	}
	verdict := expr.Any(accept)
	if s.list == denied {
		verdict = goTo("refuse")
	}
	return slices.Concat(
		metaIs(expr.MetaKeyNFPROTO, family),
		exprs{ancestor(level)},
		loadPrefix(expr.PayloadBaseNetworkHeader, offset, size, word+2, s.addrBits),
		exprs{meta(expr.MetaKeyL4PROTO, word+2+size/4)},
		loadPrefix(expr.PayloadBaseTransportHeader, 2, 2, word+3+size/4, s.portBits),
		exprs{inSet(s.String()), verdict})
}
