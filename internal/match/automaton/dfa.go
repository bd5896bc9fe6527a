package automaton

import (
	"iter"
	"math"
)

// State is a state of a DFA. The zero State is the start.
type State int32

// edge covers the bytes above the previous edge's, up to last.
type edge struct {
	last byte
	to   State
}

// output is all that a state says.
type output[L comparable] struct {
	label   L
	matches int32 // indexes DFA.matches: the patterns whose match ends here
}

// DFA is a minimal deterministic automaton whose states carry a label. It is safe for concurrent use.
type DFA[L comparable] struct {
	first   []int32 // state s has edges[first[s]:first[s+1]], the last of which ends at 255
	edges   []edge
	outputs []output[L]
	matches [][]match
}

// newDFA returns an automaton without states, and with room for so many states and edges.
func newDFA[L comparable](states, edges int, matches [][]match) *DFA[L] {
	return &DFA[L]{make([]int32, 1, states+1), make([]edge, 0, edges), make([]output[L], 0, states), matches}
}

func (d *DFA[L]) out(s State) []edge { return d.edges[d.first[s]:d.first[s+1]] }

// Len returns the number of states.
func (d *DFA[L]) Len() int { return len(d.outputs) }

// Label returns what the input that leads to s means.
func (d *DFA[L]) Label(s State) L { return d.outputs[s].label }

func (d *DFA[L]) step(s State, b byte) State {
	e := d.first[s]
	for d.edges[e].last < b {
		e++
	}
	return d.edges[e].to
}

// Walk returns the state after reading input from s.
func (d *DFA[L]) Walk(s State, input string) State {
	for i := range len(input) {
		s = d.step(s, input[i])
	}
	return s
}

// Matched yields the class and ID of each pattern whose match ends at s and is not shadowed.
func (d *DFA[L]) Matched(s State) iter.Seq2[int32, int32] {
	return func(yield func(class, id int32) bool) {
		for _, m := range d.matches[d.outputs[s].matches] {
			if !yield(m.class, m.id) {
				return
			}
		}
	}
}

// Find returns the ID of the pattern by which a class came to match input. There is one for each
// class behind the label of input.
func (d *DFA[L]) Find(class int32, input string) (id int32, ok bool) {
	for s, i := State(0), 0; ; s, i = d.step(s, input[i]), i+1 {
		for _, m := range d.matches[d.outputs[s].matches] {
			if m.class == class && (m.sticky || i == len(input)) {
				return m.id, true
			}
		}
		if i == len(input) {
			return 0, false
		}
	}
}

// Beneath yields the states that a and b reach on the same input, for every input, the empty one
// included. Each pair is yielded once, the nearest first.
func (d *DFA[L]) Beneath(a, b State) iter.Seq2[State, State] {
	return func(yield func(State, State) bool) {
		seen := map[[2]State]bool{{a, b}: true}
		for todo := [][2]State{{a, b}}; len(todo) > 0; todo = todo[1:] {
			x, y := todo[0][0], todo[0][1]
			if !yield(x, y) {
				return
			}
			for xs, ys := d.out(x), d.out(y); len(xs) > 0; {
				if pair := [2]State{xs[0].to, ys[0].to}; !seen[pair] {
					seen[pair] = true
					todo = append(todo, pair)
				}
				last := min(xs[0].last, ys[0].last)
				if xs[0].last == last {
					xs = xs[1:]
				}
				if ys[0].last == last {
					ys = ys[1:]
				}
			}
		}
	}
}

// Edges yields, in order, the last byte of each run of bytes and the state that the run leads to.
func (d *DFA[L]) Edges(s State) iter.Seq2[byte, State] {
	return func(yield func(byte, State) bool) {
		for _, e := range d.out(s) {
			if !yield(e.last, e.to) {
				return
			}
		}
	}
}

// Next returns the state that each byte leads to from s.
func (d *DFA[L]) Next(s State) (row [256]State) {
	b := 0
	for _, e := range d.out(s) {
		for ; b <= int(e.last); b++ {
			row[b] = e.to
		}
	}
	return row
}

// Relabel returns the minimal automaton that gives f of d's labels, and names no patterns.
func Relabel[L, M comparable](d *DFA[L], f func(L) M) *DFA[M] {
	r := &DFA[M]{first: d.first, edges: d.edges, matches: [][]match{nil}}
	for _, o := range d.outputs {
		r.outputs = append(r.outputs, output[M]{label: f(o.label)})
	}
	r, _ = minimise(r, math.MaxInt) // d was small enough, and there is no budget to run out of
	return r
}
