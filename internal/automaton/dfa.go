package automaton

import "iter"

// State is a state of a DFA. The zero State is the start.
type State int32

// edge covers the bytes above the previous edge's, up to last.
type edge struct {
	last byte
	to   State
}

// DFA is a minimal deterministic automaton whose states carry a label. It is safe for
// concurrent use.
type DFA[L comparable] struct {
	first  []int32 // state s has edges[first[s]:first[s+1]], the last of which ends at 255
	edges  []edge
	labels []L
}

func (d *DFA[L]) out(s State) []edge { return d.edges[d.first[s]:d.first[s+1]] }

// Len returns the number of states.
func (d *DFA[L]) Len() int { return len(d.labels) }

// Label returns what the input that leads to s means.
func (d *DFA[L]) Label(s State) L { return d.labels[s] }

// Walk returns the state after reading input from s.
func (d *DFA[L]) Walk(s State, input string) State {
	for i := range len(input) {
		e := d.first[s]
		for d.edges[e].last < input[i] {
			e++
		}
		s = d.edges[e].to
	}
	return s
}

// Beneath yields the labels that a and b reach on the same input, for every input, the empty one
// included. Each pair of states is visited once.
func (d *DFA[L]) Beneath(a, b State) iter.Seq2[L, L] {
	return func(yield func(L, L) bool) {
		seen := map[[2]State]bool{{a, b}: true}
		for todo := [][2]State{{a, b}}; len(todo) > 0; todo = todo[1:] {
			x, y := todo[0][0], todo[0][1]
			if !yield(d.labels[x], d.labels[y]) {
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
