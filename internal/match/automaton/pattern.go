// Package automaton compiles many patterns into one minimal deterministic automaton over bytes,
// so that matching costs the length of the input however many patterns there are.
package automaton

import "math/bits"

// Set is a set of bytes.
type Set [4]uint64

// Range returns the bytes from lo to hi inclusive.
func Range(lo, hi byte) Set {
	var s Set
	for b := int(lo); b <= int(hi); b++ {
		s[b>>6] |= 1 << (b & 63)
	}
	return s
}

// Or returns the union of s and t.
func (s Set) Or(t Set) Set { return Set{s[0] | t[0], s[1] | t[1], s[2] | t[2], s[3] | t[3]} }

// Less returns s without the members of t.
func (s Set) Less(t Set) Set { return Set{s[0] &^ t[0], s[1] &^ t[1], s[2] &^ t[2], s[3] &^ t[3]} }

func (s Set) and(t Set) Set { return Set{s[0] & t[0], s[1] & t[1], s[2] & t[2], s[3] & t[3]} }

// edges returns the bytes whose membership differs from that of the byte before.
func (s Set) edges() Set {
	return Set{
		s[0] ^ s[0]<<1, s[1] ^ (s[1]<<1 | s[0]>>63),
		s[2] ^ (s[2]<<1 | s[1]>>63), s[3] ^ (s[3]<<1 | s[2]>>63),
	}
}

// members yields the bytes of s in ascending order.
func (s Set) members(yield func(byte) bool) {
	for i, word := range s {
		for ; word != 0; word &= word - 1 {
			if !yield(byte(i<<6 + bits.TrailingZeros64(word))) {
				return
			}
		}
	}
}

type repeat uint8

const (
	once repeat = iota
	many
	segments
)

// Token is one step of a pattern.
type Token struct {
	repeat repeat
	set    Set
}

// Byte matches b.
func Byte(b byte) (t Token) {
	t.set[b>>6] = 1 << (b & 63)
	return t
}

// One matches one byte of s.
func One(s Set) Token { return Token{once, s} }

// Many matches any number of bytes of s, or none.
func Many(s Set) Token { return Token{many, s} }

// Segments matches any number of non-empty runs of bytes that each end in sep.
func Segments(sep byte) Token { return Token{segments, Range(sep, sep)} }

// Pattern is something to match, and what a match means to the caller.
type Pattern struct {
	Tokens []Token
	// ID tells the patterns of a class apart. Of two that shadow each other, the one that matched
	// first is reported, or else the lower.
	ID int32
	// Class groups the patterns that mean the same. They are all sticky or all not.
	Class int32
	// Sticky patterns also match every continuation of what they match.
	Sticky bool
}

type match struct {
	id, class int32
	sticky    bool
}

type arc struct {
	Token
	to    int32
	child bool // it is part of the trie, not of a loop
}

// node is a state of the nondeterministic automaton: one trie per class. Sharing prefixes keeps
// the sets of the subset construction small, and separate tries let a whole class be dropped.
type node struct {
	class   int32
	arcs    []arc
	free    []int32 // where the arcs that repeat lead, since those are followed without input
	cuts    Set     // the bytes at which the arcs' behaviour changes
	matches []match
}

type nfa struct {
	nodes []node
	roots map[int32]int32
}

func (n *nfa) newNode(class int32) int32 {
	n.nodes = append(n.nodes, node{class: class})
	return int32(len(n.nodes) - 1)
}

func (n *nfa) join(from int32, a arc) {
	f := &n.nodes[from]
	f.arcs = append(f.arcs, a)
	if a.repeat == once {
		f.cuts = f.cuts.Or(a.set.edges())
	} else {
		f.free = append(f.free, a.to)
	}
}

func (n *nfa) add(p Pattern) {
	at, ok := n.roots[p.Class]
	if !ok {
		at = n.newNode(p.Class)
		n.roots[p.Class] = at
	}
	for _, t := range p.Tokens {
		at = n.child(at, t)
	}
	n.nodes[at].matches = append(n.nodes[at].matches, match{p.ID, p.Class, p.Sticky})
}

// child returns the node that follows parent by t. A repeat loops on a node of its own, so that
// it cannot leak into the other patterns that share parent.
func (n *nfa) child(parent int32, t Token) int32 {
	arcs, class := n.nodes[parent].arcs, n.nodes[parent].class
	for i := range arcs {
		if a := &arcs[i]; a.child && a.Token == t {
			return a.to
		}
	}
	child := n.newNode(class)
	n.join(parent, arc{t, child, true})
	switch t.repeat {
	case many:
		n.join(child, arc{Token: One(t.set), to: child})
	case segments:
		inside, body := n.newNode(class), One(Range(0, 255).Less(t.set))
		n.join(child, arc{Token: body, to: inside})
		n.join(inside, arc{Token: body, to: inside})
		n.join(inside, arc{Token: One(t.set), to: child})
	}
	return child
}
