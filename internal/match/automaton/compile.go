package automaton

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
)

// ErrTooLarge means that the patterns together need an unreasonable number of states.
var ErrTooLarge = errors.New("the automaton is too large")

// Literal patterns need about one state for each of their bytes, and honest wildcards some more, so the budget follows
// their size and an exponential pattern exhausts it quickly. Steps bound the time where few states are large.
const (
	baseStates, statesPerNode = 20_000, 32
	maxStates                 = 1_000_000
	stepsPerState             = 200
)

// Options say what matches mean.
type Options[L comparable] struct {
	// Shadows reports whether a match of class a makes those of class b irrelevant. It must be
	// transitive, a sticky class must shadow itself, and only a sticky class may shadow a sticky
	// one. Forgetting what cannot matter is what keeps k sticky patterns from needing 2^k states.
	Shadows func(a, b int32) bool
	// Label summarises the classes that match and are not shadowed, in ascending order. It is not
	// told which patterns matched: to remember that would take a copy of all later states for each.
	Label func(classes []int32) L
}

// subset is a state under construction.
type subset struct {
	nodes []int32
	stuck []int32 // the sticky classes that have matched so far
}

type compiler[L comparable] struct {
	Options[L]
	nfa
	dfa     DFA[L]
	subsets []subset
	index   map[string]State
	lists   map[string]int32 // indexes dfa.matches
	steps   int              // what is left of the budget

	key        []byte // scratch space
	next       []int32
	targets    [256][]int32
	found, won []match
}

// Compile builds the minimal automaton for patterns.
func Compile[L comparable](patterns []Pattern, o Options[L]) (*DFA[L], error) {
	c := compiler[L]{Options: o, nfa: nfa{roots: map[int32]int32{}}, lists: map[string]int32{"": 0}}
	c.dfa.matches = [][]match{nil}
	size := 0
	for _, p := range patterns {
		size += len(p.Tokens)
	}
	c.nodes = make([]node, 0, min(size/4, maxStates)) // paths share most of their bytes
	for _, p := range patterns {
		c.add(p)
		if len(c.nodes) > maxStates {
			return nil, ErrTooLarge
		}
	}
	limit := min(baseStates+statesPerNode*len(c.nodes), maxStates)
	c.steps = limit * stepsPerState
	c.index, c.subsets = make(map[string]State, len(c.nodes)), make([]subset, 0, len(c.nodes))
	c.dfa.outputs, c.dfa.edges = make([]output[L], 0, len(c.nodes)), make([]edge, 0, 4*len(c.nodes))
	for _, root := range c.roots {
		c.enter(root)
	}
	c.intern(nil)
	for s := 0; s < len(c.subsets); s++ {
		if len(c.subsets) > limit || c.steps < 0 {
			return nil, ErrTooLarge
		}
		c.dfa.first = append(c.dfa.first, int32(len(c.dfa.edges)))
		c.expand(c.subsets[s])
		c.subsets[s] = subset{}
	}
	c.dfa.first = append(c.dfa.first, int32(len(c.dfa.edges)))
	return minimise(&c.dfa, c.steps)
}

// expand appends the edges of a state: one for each run of bytes that its nodes treat alike.
func (c *compiler[L]) expand(from subset) {
	starts := Set{1} // of the runs
	for _, n := range from.nodes {
		starts = starts.Or(c.nodes[n].cuts)
	}
	for _, n := range from.nodes {
		for _, a := range c.nodes[n].arcs {
			if a.repeat == once {
				for b := range a.set.and(starts).members {
					c.targets[b] = append(c.targets[b], a.to)
				}
			}
		}
	}
	for b := range starts.members {
		if b > 0 {
			c.dfa.edges[len(c.dfa.edges)-1].last = b - 1
		}
		c.next = c.next[:0]
		for _, n := range c.targets[b] {
			c.enter(n)
		}
		c.steps -= len(c.next)
		c.targets[b] = c.targets[b][:0]
		to := c.intern(from.stuck)
		c.dfa.edges = append(c.dfa.edges, edge{255, to})
	}
}

// enter adds n, and what follows from it without input, to the next subset.
func (c *compiler[L]) enter(n int32) {
	c.next = append(c.next, n)
	for _, to := range c.nodes[n].free {
		c.enter(to)
	}
}

func (c *compiler[L]) shadowed(class int32, by []int32) bool {
	return slices.ContainsFunc(by, func(a int32) bool { return c.Shadows(a, class) })
}

// collect returns classes with the sticky, or the other, matches of the next subset's nodes added.
// The matches that count join c.won.
func (c *compiler[L]) collect(classes []int32, sticky bool) []int32 {
	c.found = c.found[:0]
	for _, n := range c.next {
		if matches := c.nodes[n].matches; len(matches) > 0 && matches[0].sticky == sticky {
			c.found = append(c.found, matches...)
		}
	}
	if len(c.found) == 0 {
		return classes
	}
	c.steps -= len(c.found)
	slices.SortFunc(c.found, func(a, b match) int { return int(cmp.Or(a.id-b.id, a.class-b.class)) })
	classes = slices.Clone(classes)
	for _, m := range c.found {
		if c.shadowed(m.class, classes) {
			continue
		}
		if !slices.Contains(classes, m.class) {
			classes = slices.DeleteFunc(classes, func(old int32) bool { return c.Shadows(m.class, old) })
			classes = append(classes, m.class)
		}
		c.won = append(c.won, m)
	}
	c.won = slices.DeleteFunc(c.won, func(m match) bool { return !slices.Contains(classes, m.class) })
	slices.Sort(classes)
	return classes
}

// intern completes the next subset and returns its state.
func (c *compiler[L]) intern(stuck []int32) State {
	slices.Sort(c.next)
	c.next, c.won = slices.Compact(c.next), c.won[:0]
	stuck = c.collect(stuck, true)
	c.next = slices.DeleteFunc(c.next, func(n int32) bool { return c.shadowed(c.nodes[n].class, stuck) })

	c.key = appendMatches(appendList(appendList(c.key[:0], c.next), stuck), c.won)
	if s, ok := c.index[string(c.key)]; ok {
		return s
	}
	s := State(len(c.subsets))
	c.index[string(c.key)] = s
	c.subsets = append(c.subsets, subset{slices.Clone(c.next), stuck})
	label := c.Label(c.collect(stuck, false))
	matches := c.internWon()
	c.dfa.outputs = append(c.dfa.outputs, output[L]{label, matches})
	return s
}

// internWon returns the index of c.won in the automaton's lists of matches.
func (c *compiler[L]) internWon() int32 {
	c.key = appendMatches(c.key[:0], c.won)
	list, ok := c.lists[string(c.key)]
	if !ok {
		list = int32(len(c.dfa.matches))
		c.lists[string(c.key)] = list
		c.dfa.matches = append(c.dfa.matches, slices.Clone(c.won))
	}
	return list
}

func appendList(key []byte, list []int32) []byte {
	key = binary.AppendUvarint(key, uint64(len(list)))
	for _, n := range list {
		key = binary.LittleEndian.AppendUint32(key, uint32(n))
	}
	return key
}

func appendMatches(key []byte, matches []match) []byte {
	for _, m := range matches {
		key = appendList(key, []int32{m.id, m.class})
	}
	return key
}
