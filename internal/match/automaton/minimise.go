package automaton

import (
	"encoding/binary"
	"slices"
)

// minimise merges the states that no input tells apart, by partition refinement. Each round
// looks only at the states with a successor that changed block in the round before.
func minimise[L comparable](d *DFA[L], steps int) (*DFA[L], error) {
	n := d.Len()
	block, dirty := make([]State, n), make([]State, 0, n)
	var size []int // of each block
	byOutput := map[output[L]]State{}
	for s, o := range d.outputs {
		b, ok := byOutput[o]
		if !ok {
			b = State(len(size))
			byOutput[o], size = b, append(size, 0)
		}
		block[s], dirty = b, append(dirty, State(s))
		size[b]++
	}
	predecessors := d.predecessors()
	queued := make([]int, n) // the last round for which a state was queued
	var key []byte
	var row []edge
	for round := 1; len(dirty) > 0; round++ {
		groups, bySignature := make([][]State, 0, len(dirty)), make(map[string]int, len(dirty))
		for _, s := range dirty {
			row = appendMapped(row[:0], d.out(s), block)
			key = binary.LittleEndian.AppendUint32(key[:0], uint32(block[s]))
			for _, e := range row {
				key = binary.LittleEndian.AppendUint32(append(key, e.last), uint32(e.to))
			}
			g, ok := bySignature[string(key)]
			if !ok {
				g, groups = len(groups), append(groups, nil)
				bySignature[string(key)] = g
			}
			groups[g] = append(groups[g], s)
			steps -= len(row)
			if steps < 0 {
				return nil, ErrTooLarge
			}
		}
		dirty = dirty[:0]
		// The last group of a block keeps its number, and so causes no further work: it had best be large.
		slices.SortStableFunc(groups, func(a, b []State) int { return len(a) - len(b) })
		for _, group := range groups {
			old := block[group[0]]
			if size[old] == len(group) {
				continue // all that is left of the block, so it keeps the number
			}
			size[old] -= len(group)
			size = append(size, len(group))
			for _, s := range group {
				block[s] = State(len(size) - 1)
				for _, p := range predecessors[s] {
					if queued[p] != round {
						queued[p], dirty = round, append(dirty, p)
					}
				}
			}
		}
	}
	return d.quotient(block, len(size)), nil
}

func (d *DFA[L]) predecessors() [][]State {
	count := make([]int, d.Len())
	for _, e := range d.edges {
		count[e.to]++
	}
	all, lists := make([]State, len(d.edges)), make([][]State, d.Len())
	for s, n := range count {
		lists[s], all = all[:0:n], all[n:]
	}
	for s := range State(d.Len()) {
		for _, e := range d.out(s) {
			lists[e.to] = append(lists[e.to], s)
		}
	}
	return lists
}

// appendMapped appends row with its targets renamed, joining neighbours that become the same.
func appendMapped(to, row []edge, name []State) []edge {
	for i, e := range row {
		if i > 0 && to[len(to)-1].to == name[e.to] {
			to[len(to)-1].last = e.last
		} else {
			to = append(to, edge{e.last, name[e.to]})
		}
	}
	return to
}

// quotient returns the automaton with one state for each block, numbered so that the start stays 0.
func (d *DFA[L]) quotient(block []State, blocks int) *DFA[L] {
	number, name := make([]State, blocks), make([]State, d.Len())
	var members []State
	for s, b := range block {
		if number[b] == 0 {
			members = append(members, State(s))
			number[b] = State(len(members))
		}
		name[s] = number[b] - 1
	}
	q := newDFA[L](blocks, 3*blocks, d.matches)
	for _, s := range members {
		q.edges = appendMapped(q.edges, d.out(s), name)
		q.first = append(q.first, int32(len(q.edges)))
		q.outputs = append(q.outputs, d.outputs[s])
	}
	return q
}
