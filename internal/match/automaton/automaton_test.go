package automaton

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const alphabet = "ab/z" // z stands for every byte that no token names

var tokenChoices = []struct {
	Token
	regexp string
}{
	{Byte('a'), "a"},
	{Byte('b'), "b"},
	{Byte('/'), "/"},
	{One(Range('a', 'b')), "[ab]"},
	{Many(Range('a', 'a')), "a*"},
	// These two are also what Segments is made of, so a trie could confuse them with its loops.
	{One(Range(0, 255).Less(Range('/', '/'))), "[^/]"},
	{Many(Range(0, 255).Less(Range('/', '/'))), "[^/]*"},
	{Segments('/'), "(?:[^/]+/)*"},
}

// Classes 0 and 1 are sticky, and 0 shadows 1 and 2. Every pattern of class 3 counts.
var options = Options[string]{
	Shadows: func(a, b int32) bool { return b != 3 && (a == b || a == 0) },
	Label:   func(classes []int32) string { return fmt.Sprint(classes) },
}

func randomDFA(t *testing.T, seed uint64) (*DFA[string], []Pattern, []*regexp.Regexp) {
	t.Helper()
	rng := rand.New(rand.NewPCG(seed, 0))
	var patterns []Pattern
	var models []*regexp.Regexp
	for id := range rng.Int32N(6) {
		p, model := Pattern{ID: id, Class: rng.Int32N(4)}, "^"
		for range rng.IntN(6) {
			choice := tokenChoices[rng.IntN(len(tokenChoices))]
			p.Tokens, model = append(p.Tokens, choice.Token), model+choice.regexp
		}
		p.Sticky = p.Class < 2
		if !p.Sticky {
			model += "$"
		}
		patterns, models = append(patterns, p), append(models, regexp.MustCompile(model))
	}
	d, err := Compile(patterns, options)
	if err != nil {
		t.Fatalf("seed %d: %v", seed, err)
	}
	return d, patterns, models
}

func inputs(length int) []string {
	all := []string{""}
	for i := 0; len(all[i]) < length; i++ {
		for _, c := range alphabet {
			all = append(all, all[i]+string(c))
		}
	}
	return all
}

func TestAgreesWithRegexp(t *testing.T) {
	all := inputs(5)
	for seed := range uint64(300) {
		d, patterns, models := randomDFA(t, seed)
		for _, input := range all {
			var want, wantIDs, ids []int32
			for i, p := range patterns {
				if models[i].MatchString(input) {
					want = append(want, p.Class)
					if p.Class == 3 {
						wantIDs = append(wantIDs, p.ID)
					}
				}
			}
			if slices.Contains(want, 0) {
				want = slices.DeleteFunc(want, func(c int32) bool { return c == 1 || c == 2 })
			}
			slices.Sort(want)
			want = slices.Compact(want)
			s := d.Walk(0, input)
			for class, id := range d.Matched(s) {
				if class == 3 {
					ids = append(ids, id)
				}
			}
			if d.Label(s) != fmt.Sprint(want) || !slices.Equal(ids, wantIDs) {
				t.Fatalf("seed %d, %v on %q: classes %s and IDs %v, want %v and %v", seed, models, input, d.Label(s),
					ids, want, wantIDs)
			}
			for _, class := range want {
				if id, ok := d.Find(class, input); !ok || patterns[id].Class != class ||
					!models[id].MatchString(input) {
					t.Fatalf("seed %d, %v on %q: Find(%d) = %d, %t", seed, models, input, class, id, ok)
				}
			}
		}
	}
}

// Moore's algorithm finds nothing left to merge, and every state can be reached.
func TestMinimal(t *testing.T) {
	for seed := range uint64(500) {
		d, _, _ := randomDFA(t, seed)
		block, blocks := make([]int, d.Len()), 1
		for before := 0; before != blocks; {
			numbers, next := map[string]int{}, make([]int, d.Len())
			for s := range State(d.Len()) {
				key := fmt.Sprint(d.Label(s), d.matches[d.outputs[s].matches])
				for _, c := range alphabet {
					key += fmt.Sprint(" ", block[d.Walk(s, string(c))])
				}
				if numbers[key] == 0 {
					numbers[key] = len(numbers) + 1
				}
				next[s] = numbers[key]
			}
			block = next
			before, blocks = blocks, len(numbers)
		}
		reached := 0
		for range d.Beneath(0, 0) {
			reached++
		}
		if blocks != d.Len() || reached != d.Len() {
			t.Fatalf("seed %d: %d states, of which %d differ and %d can be reached", seed, d.Len(), blocks, reached)
		}
	}
}

func TestBeneathYieldsEveryPair(t *testing.T) {
	all := inputs(4)
	for seed := range uint64(200) {
		d, _, _ := randomDFA(t, seed)
		a, b := d.Walk(0, "a/"), d.Walk(0, "b")
		yields := map[[2]State]int{}
		for x, y := range d.Beneath(a, b) {
			yields[[2]State{x, y}]++
		}
		for _, input := range all {
			if n := yields[[2]State{d.Walk(a, input), d.Walk(b, input)}]; n != 1 {
				t.Fatalf("seed %d: the pair after %q was yielded %d times", seed, input, n)
			}
		}
	}
}

func TestEveryByte(t *testing.T) {
	for _, r := range [][2]byte{{0, 0}, {0, 63}, {63, 64}, {64, 127}, {128, 191}, {191, 192}, {255, 255}, {0, 255}} {
		d, err := Compile([]Pattern{{Tokens: []Token{One(Range(r[0], r[1]))}, Class: 3}}, options)
		if err != nil {
			t.Fatal(err)
		}
		for b := range 256 {
			got := strings.Contains(d.Label(d.Walk(0, string([]byte{byte(b)}))), "3")
			if got != (int(r[0]) <= b && b <= int(r[1])) {
				t.Errorf("range %v on byte %d: %t", r, b, got)
			}
		}
	}
}

func TestExponentialPatternIsRefused(t *testing.T) {
	every := Range(0, 255)
	tokens := append([]Token{Many(every), Byte('a')}, slices.Repeat([]Token{One(every)}, 40)...)
	if _, err := Compile([]Pattern{{Tokens: tokens, Class: 2}}, options); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v, want %v", err, ErrTooLarge)
	}
}
