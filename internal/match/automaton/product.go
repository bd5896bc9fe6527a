package automaton

import "math"

// Idle is the state of a [Follower] that is not reading.
const Idle State = -1

// Follower reads part of an input beside another automaton, which says where it starts and stops.
type Follower[B comparable] struct {
	*DFA[B]
	// Steer is asked at the start and after each Separator. It is given both states, and returns the follower's.
	Steer     func(leader, follower State) State
	Separator byte
}

// Product returns the automaton that runs both, with a label for each pair of states. It is not minimal, and names no
// patterns.
func Product[A, B, L comparable](leader *DFA[A], f Follower[B], label func(leader, follower State) L) *DFA[L] {
	p := newDFA[L](2*leader.Len(), 2*len(leader.edges), [][]match{nil})
	pairs := [][2]State{{0, f.Steer(0, Idle)}}
	index := map[[2]State]State{pairs[0]: 0}
	idle := []edge{{math.MaxUint8, Idle}}
	for i := 0; i < len(pairs); i++ {
		xs, ys := leader.out(pairs[i][0]), idle
		if pairs[i][1] != Idle {
			ys = f.out(pairs[i][1])
		}
		for next := 0; len(xs) > 0; {
			last, pair := min(xs[0].last, ys[0].last), [2]State{xs[0].to, ys[0].to}
			if next == int(f.Separator) {
				last, pair[1] = f.Separator, f.Steer(pair[0], pair[1])
			} else if next < int(f.Separator) {
				last = min(last, f.Separator-1)
			}
			to, known := index[pair]
			if !known {
				to = State(len(pairs))
				index[pair], pairs = to, append(pairs, pair)
			}
			if next > 0 && p.edges[len(p.edges)-1].to == to {
				p.edges = p.edges[:len(p.edges)-1]
			}
			p.edges = append(p.edges, edge{last, to})
			next = int(last) + 1
			xs, ys = after(xs, last), after(ys, last)
		}
		p.first = append(p.first, int32(len(p.edges)))
		p.outputs = append(p.outputs, output[L]{label: label(pairs[i][0], pairs[i][1])})
	}
	return p
}

// after returns the edges for the bytes above last, which is no further than the first edge goes.
func after(edges []edge, last byte) []edge {
	if edges[0].last == last {
		return edges[1:]
	}
	return edges
}

// IsFinal reports whether no input leads from s to another state.
func (d *DFA[L]) IsFinal(s State) bool {
	edges := d.out(s)
	return len(edges) == 1 && edges[0].to == s
}
