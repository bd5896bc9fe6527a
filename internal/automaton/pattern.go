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

func (s *Set) has(b byte) bool { return s[b>>6]&(1<<(b&63)) != 0 }

// edges returns the bytes whose membership differs from that of the byte before.
func (s Set) edges() Set {
	return Set{
		s[0] ^ s[0]<<1, s[1] ^ (s[1]<<1 | s[0]>>63),
		s[2] ^ (s[2]<<1 | s[1]>>63), s[3] ^ (s[3]<<1 | s[2]>>63),
	}
}

func (s Set) appendTo(members []byte) []byte {
	for i, word := range s {
		for ; word != 0; word &= word - 1 {
			members = append(members, byte(i<<6+bits.TrailingZeros64(word)))
		}
	}
	return members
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
func Byte(b byte) Token { return One(Range(b, b)) }

// One matches one byte of s.
func One(s Set) Token { return Token{once, s} }

// Many matches any number of bytes of s, or none.
func Many(s Set) Token { return Token{many, s} }

// Segments matches any number of non-empty runs of bytes that each end in sep.
func Segments(sep byte) Token { return Token{segments, Range(sep, sep)} }

// Pattern is something to match, and what a match means to the caller.
type Pattern struct {
	Tokens []Token
	// ID is reported when the pattern matches. Of two that shadow each other, the one that
	// matched first is reported, or else the lower.
	ID int32
	// Class groups the patterns that Options.Shadows cannot tell apart. They are all sticky or
	// all not.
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
	to int32
}

// node is a state of the nondeterministic automaton: one trie per class. Sharing prefixes keeps
// the sets of the subset construction small, and separate tries let a whole class be dropped.
type node struct {
	class   int32
	arcs    []arc // arcs that repeat are followed without input
	cuts    Set   // the bytes at which the arcs' behaviour changes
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

func (n *nfa) join(from int32, t Token, to int32) {
	f := &n.nodes[from]
	f.arcs = append(f.arcs, arc{t, to})
	if t.repeat == once {
		f.cuts = f.cuts.Or(t.set.edges())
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

func (n *nfa) child(parent int32, t Token) int32 {
	arcs, class := n.nodes[parent].arcs, n.nodes[parent].class
	for i := range arcs {
		// An arc to the node itself, or to the helper right after it, is a loop and no child.
		if a := &arcs[i]; a.Token == t && a.to != parent && !n.isHelper(parent, a.to) {
			return a.to
		}
	}
	child := n.newNode(class)
	n.join(parent, t, child)
	switch t.repeat {
	case many:
		n.join(child, One(t.set), child)
	case segments:
		inside, body := n.newNode(class), One(Range(0, 255).Less(t.set))
		n.join(inside, One(t.set), child)
		n.join(inside, body, inside)
		n.join(child, body, inside)
	}
	return child
}

// isHelper reports whether to is the state inside a segment of from: only that one leads back.
func (n *nfa) isHelper(from, to int32) bool {
	arcs := n.nodes[to].arcs
	return len(arcs) > 0 && arcs[0].to == from
}
