package automaton

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
)

// ErrTooLarge means that the patterns together need an unreasonable number of states.
var ErrTooLarge = errors.New("the automaton is too large")

// Honest patterns need about one state for each of their bytes, so the budget follows their size
// and an exponential pattern exhausts it quickly. Steps bound the time where few states are large.
const (
	baseStates, statesPerNode = 50_000, 4
	maxStates                 = 1_000_000
	stepsPerState             = 200
)

// Options say what matches mean.
type Options[L comparable] struct {
	// Shadows reports whether a match of class a makes those of class b irrelevant. It must be
	// transitive. Forgetting what cannot matter is what keeps k sticky patterns from needing 2^k
	// states.
	Shadows func(a, b int32) bool
	// Label summarises the IDs of the patterns that match, in ascending order.
	Label func(ids []int32) L
}

// subset is a state under construction.
type subset struct {
	nodes []int32
	stuck []match // sticky matches so far
}

type compiler[L comparable] struct {
	Options[L]
	nfa
	dfa     DFA[L]
	subsets []subset
	index   map[string]State
	steps   int // what is left of the budget

	key   []byte // scratch space
	next  subset
	fresh []match
	ids   []int32
}

// Compile builds the minimal automaton for patterns.
func Compile[L comparable](patterns []Pattern, o Options[L]) (*DFA[L], error) {
	c := compiler[L]{Options: o, nfa: nfa{roots: map[int32]int32{}}}
	for _, p := range patterns {
		c.add(p)
	}
	limit := min(baseStates+statesPerNode*len(c.nodes), maxStates)
	c.steps = limit * stepsPerState
	c.index = make(map[string]State, len(c.nodes))
	for _, root := range c.roots {
		c.enter(root)
	}
	c.intern(nil)
	var cuts []byte
	for s := 0; s < len(c.subsets); s++ {
		if len(c.subsets) > limit || c.steps < 0 {
			return nil, ErrTooLarge
		}
		from, all := c.subsets[s], Set{1}
		for _, n := range from.nodes {
			all = all.Or(c.nodes[n].cuts)
		}
		cuts = all.appendTo(cuts[:0])
		c.dfa.first = append(c.dfa.first, int32(len(c.dfa.edges)))
		for i, b := range cuts {
			last := byte(255)
			if i+1 < len(cuts) {
				last = cuts[i+1] - 1
			}
			c.dfa.edges = append(c.dfa.edges, edge{last, c.step(from, b)})
		}
		c.subsets[s] = subset{}
	}
	c.dfa.first = append(c.dfa.first, int32(len(c.dfa.edges)))
	return minimise(&c.dfa, c.steps)
}

func (c *compiler[L]) step(from subset, b byte) State {
	c.next.nodes = c.next.nodes[:0]
	for _, n := range from.nodes {
		arcs := c.nodes[n].arcs
		c.steps -= len(arcs)
		for i := range arcs {
			if a := &arcs[i]; a.repeat == once && a.set.has(b) {
				c.enter(a.to)
			}
		}
	}
	return c.intern(from.stuck)
}

// enter adds n, and what follows from it without input, to the next subset.
func (c *compiler[L]) enter(n int32) {
	c.next.nodes = append(c.next.nodes, n)
	arcs := c.nodes[n].arcs
	for i := range arcs {
		if arcs[i].repeat != once {
			c.enter(arcs[i].to)
		}
	}
}

func (c *compiler[L]) shadowed(class int32, by []match) bool {
	c.steps -= len(by)
	return slices.ContainsFunc(by, func(m match) bool { return c.Shadows(m.class, class) })
}

// collect adds to have the sticky, or the other, matches of the next subset's nodes.
func (c *compiler[L]) collect(have []match, sticky bool) []match {
	c.fresh = c.fresh[:0]
	for _, n := range c.next.nodes {
		for _, m := range c.nodes[n].matches {
			if m.sticky == sticky {
				c.fresh = append(c.fresh, m)
			}
		}
	}
	if len(c.fresh) == 0 {
		return have
	}
	byID := func(a, b match) int { return cmp.Compare(a.id, b.id) }
	slices.SortFunc(c.fresh, byID)
	have = slices.Clone(have)
	for _, m := range c.fresh {
		if !c.shadowed(m.class, have) {
			have = slices.DeleteFunc(have, func(old match) bool { return c.Shadows(m.class, old.class) })
			have = append(have, m)
		}
	}
	slices.SortFunc(have, byID)
	return have
}

// intern completes the next subset and returns its state.
func (c *compiler[L]) intern(stuck []match) State {
	slices.Sort(c.next.nodes)
	c.next.nodes = slices.Compact(c.next.nodes)
	stuck = c.collect(stuck, true)
	c.next.nodes = slices.DeleteFunc(c.next.nodes, func(n int32) bool { return c.shadowed(c.nodes[n].class, stuck) })

	c.key = c.key[:0]
	for _, n := range c.next.nodes {
		c.key = binary.LittleEndian.AppendUint32(c.key, uint32(n))
	}
	for _, m := range stuck {
		c.key = binary.LittleEndian.AppendUint32(c.key, ^uint32(m.id))
	}
	if s, ok := c.index[string(c.key)]; ok {
		return s
	}
	s := State(len(c.subsets))
	c.index[string(c.key)] = s
	c.subsets = append(c.subsets, subset{slices.Clone(c.next.nodes), stuck})
	c.ids = c.ids[:0]
	for _, m := range c.collect(stuck, false) {
		c.ids = append(c.ids, m.id)
	}
	c.dfa.labels = append(c.dfa.labels, c.Label(c.ids))
	return s
}
