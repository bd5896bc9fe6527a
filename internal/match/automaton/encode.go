package automaton

import (
	"encoding/binary"
	"errors"
)

// Codec spells a label as numbers, and reads it back.
type Codec[L comparable] struct {
	Put func(l L, put func(...int32))
	Get func(get func() int32) L
}

// Append appends d to b, for [Decode] in another process of the same build.
func (d *DFA[L]) Append(b []byte, c Codec[L]) []byte {
	put := func(numbers ...int32) {
		for _, n := range numbers {
			b = binary.AppendVarint(b, int64(n))
		}
	}
	put(int32(len(d.matches)))
	for _, list := range d.matches {
		put(int32(len(list)))
		for _, m := range list {
			var sticky int32
			if m.sticky {
				sticky = 1
			}
			put(m.id, m.class, sticky)
		}
	}
	put(int32(d.Len()), int32(len(d.edges)))
	labels := map[L]int32{} // each is spelled once, where it first appears
	for s, o := range d.outputs {
		if n, known := labels[o.label]; known {
			put(n)
		} else {
			put(int32(len(labels)))
			labels[o.label] = int32(len(labels))
			c.Put(o.label, put)
		}
		put(o.matches)
		for _, e := range d.out(State(s)) {
			put(int32(e.to)<<8 | int32(e.last)) // maxStates leaves room
		}
	}
	return b
}

// Decode reads what Append wrote.
func Decode[L comparable](b []byte, c Codec[L]) (*DFA[L], error) {
	whole := true // no number so far was missing or out of range
	get := func() int32 {
		n, size := binary.Varint(b)
		b, whole = b[max(size, 0):], whole && size > 0
		return int32(n)
	}
	below := func(limit int, n int32) int32 {
		whole = whole && n >= 0 && int(n) < limit
		if !whole {
			return 0
		}
		return n
	}
	size := len(b)
	count := func() int { return int(below(size, get())) } // each thing that is counted takes a byte or more
	matches := make([][]match, count())
	for i := range matches {
		for range count() {
			matches[i] = append(matches[i], match{get(), get(), get() != 0})
		}
	}
	states := count()
	d := newDFA[L](states, count(), matches)
	var labels []L
	for range states {
		n := below(len(labels)+1, get())
		if int(n) == len(labels) {
			labels = append(labels, c.Get(get))
		}
		list := below(len(matches), get())
		d.outputs = append(d.outputs, output[L]{labels[n], list})
		for e := (edge{}); whole && e.last < 255; d.edges = append(d.edges, e) {
			n := get()
			e = edge{byte(n), State(below(states, n>>8))}
		}
		d.first = append(d.first, int32(len(d.edges)))
	}
	if !whole || states == 0 || len(b) > 0 {
		return nil, errors.New("the automaton is damaged")
	}
	return d, nil
}
