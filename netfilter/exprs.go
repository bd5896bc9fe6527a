package netfilter

import (
	"encoding/binary"
	"net"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// This file has the pieces that rules are made of.

// word is the first of the kernel's four-byte registers.
const word = unix.NFT_REG32_00

type exprs = []expr.Any

func native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func equals(data ...byte) expr.Any { return &expr.Cmp{Register: word, Data: data} }

func differs(data ...byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpNeq, Register: word, Data: data} }

func meta(key expr.MetaKey, register uint32) expr.Any {
	return &expr.Meta{Key: key, Register: register}
}

func metaIs(key expr.MetaKey, data ...byte) exprs { return exprs{meta(key, word), equals(data...)} }

func setMeta(key expr.MetaKey) expr.Any {
	return &expr.Meta{Key: key, SourceRegister: true, Register: word}
}

func load(base expr.PayloadBase, offset, size, register uint32) expr.Any {
	return &expr.Payload{Base: base, Offset: offset, Len: size, DestRegister: register}
}

func mask(register uint32, with ...byte) expr.Any {
	return &expr.Bitwise{
		SourceRegister: register, DestRegister: register,
		Len: uint32(len(with)), Mask: with, Xor: make([]byte, len(with)),
	}
}

// loadPrefix loads a field with all but its first bits cleared.
func loadPrefix(base expr.PayloadBase, offset, size, register uint32, bits uint8) exprs {
	field := exprs{load(base, offset, size, register)}
	if uint32(bits) == 8*size {
		return field
	}
	return append(field, mask(register, net.CIDRMask(int(bits), 128)[:size]...))
}

// ancestor loads the id of the cgroup, at a level, above the packet's socket.
func ancestor(level uint32) expr.Any {
	return &expr.Socket{Key: expr.SocketKeyCgroupv2, Level: level, Register: word}
}

func inSet(name string) expr.Any { return &expr.Lookup{SourceRegister: word, SetName: name} }

func goTo(chain string) expr.Any { return &expr.Verdict{Kind: expr.VerdictGoto, Chain: chain} }

var (
	accept = &expr.Verdict{Kind: expr.VerdictAccept}
	drop   = &expr.Verdict{Kind: expr.VerdictDrop}
	reset  = &expr.Reject{Type: unix.NFT_REJECT_TCP_RST}
	isTCP  = metaIs(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP)
	isUDP  = metaIs(expr.MetaKeyL4PROTO, unix.IPPROTO_UDP)
)
