package automaton

import (
	"reflect"
	"testing"
)

var textCodec = Codec[string]{
	Put: func(l string, put func(...int32)) {
		for _, r := range l + "\x00" {
			put(r)
		}
	},
	Get: func(get func() int32) (l string) {
		for r := get(); r != 0; r = get() {
			l += string(r)
		}
		return l
	},
}

func TestDecodeUndoesAppend(t *testing.T) {
	for seed := range uint64(200) {
		d, _, _ := randomDFA(t, seed)
		data := d.Append(nil, textCodec)
		if back, err := Decode(data, textCodec); err != nil || !reflect.DeepEqual(back, d) {
			t.Fatalf("seed %d: got %v, %v; want %v", seed, back, err, d)
		}
		for size := range min(len(data), 200) {
			if _, err := Decode(data[:size], textCodec); err == nil {
				t.Fatalf("seed %d: %d of %d bytes were taken for the whole", seed, size, len(data))
			}
		}
	}
}
