package bpf

import (
	"fmt"
	"math/rand/v2"
	"path"
	"strings"
	"testing"

	"github.com/agentd/agentd/bpf/obj"
	"github.com/agentd/agentd/policy"
)

// label walks the table as walk.h does.
func (t *table) label(test *testing.T, automaton int, name string) obj.LSMLabel {
	state := t.words[automaton]
	for component := range strings.SplitSeq(name[1:], "/") {
		if obj.LSMLabel(t.words[state+labelWord])&obj.LSMLabelIS_FINAL != 0 {
			break
		}
		for _, b := range []byte(component + "/") {
			word := t.words[state+uint32(b)]
			if word>>stateBits != uint32(b) {
				word = t.words[state]
			}
			state = word & (1<<stateBits - 1)
			if state%pageWords+labelWord >= pageWords {
				test.Fatalf("state %d does not lie in one page", state)
			}
		}
	}
	return obj.LSMLabel(t.words[state+labelWord])
}

func TestTableAgreesWithThePolicy(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func() string {
		return fmt.Sprintf("%s%x", []string{"", ".", "é", "a b"}[random.IntN(4)], random.Uint32()>>random.IntN(32))
	}
	kinds := []policy.Kind{
		policy.FilesRead, policy.FilesWrite, policy.FilesWrite, "files.protect", "files.no_delete", "files.deny",
		"sockets.allow",
	}
	rules := &policy.Rules{Sources: make([]policy.Source, 1)}
	rules.List = []policy.Rule{{Kind: "files.deny", Pattern: "/**/.env"}}
	names := []string{"/home", "/srv", "/opt"}
	for len(rules.List) < 5000 {
		name := path.Join(names[random.IntN(1+random.IntN(len(names)))], word())
		names = append(names, name)
		rules.List = append(rules.List, policy.Rule{Kind: kinds[random.IntN(len(kinds))], Pattern: name})
	}
	p, err := policy.Compile(rules)
	if err != nil {
		t.Fatal(err)
	}
	packed := newLSMTable(p, 1)
	if pages := len(packed.words) / int(pageWords); pages < 3 {
		t.Fatalf("the table has only %d pages", pages)
	}
	for op, right := range map[policy.Op]obj.LSMLabel{
		policy.Read: obj.LSMLabelMAY_READ, policy.Write: obj.LSMLabelMAY_WRITE,
		policy.Delete: obj.LSMLabelMAY_DELETE, policy.Connect: obj.LSMLabelMAY_CONNECT,
	} {
		seen := map[bool]int{}
		for _, name := range names {
			odd := string([]byte{byte(0x30 + random.IntN(0xd0))})
			for _, name := range []string{
				name, name + odd, name + "/" + word(), name + "/" + odd + "/.env", path.Dir(name) + "x/" + word(),
			} {
				want := p.File(op, name).Allowed
				seen[want]++
				if (packed.label(t, int(obj.LSMAutomatonAUTOMATON_PATHS), name)&right != 0) != want {
					t.Fatalf("%v %q: the policy says %v, and the table does not", op, name, want)
				}
			}
		}
		if seen[true] < 100 || seen[false] < 100 {
			t.Errorf("%v: the verdicts are one-sided: %v", op, seen)
		}
	}
}

// The programs find these words in the same places in a table that an older daemon wrote.
func TestExecTableBeginsWithItsThreeWords(t *testing.T) {
	for anonymous, kind := range []policy.Kind{"commands.allow", "commands.deny"} {
		rules := &policy.Rules{Sources: make([]policy.Source, 1), List: []policy.Rule{
			{Kind: policy.FilesRead, Pattern: "/bin"}, {Kind: kind, Pattern: "/bin/a"},
		}}
		p, err := policy.Compile(rules)
		if err != nil {
			t.Fatal(err)
		}
		packed := newExecTable(p)
		readable := packed.label(t, 0, "/bin/b")&obj.LSMLabelMAY_READ != 0
		runs := packed.label(t, 1, "/bin/a")&obj.LSMLabelMAY_READ != 0
		if !readable || runs != (kind == "commands.allow") || packed.words[2] != uint32(anonymous) {
			t.Errorf("%s: readable %t, runs %t, first words %v", kind, readable, runs, packed.words[:3])
		}
	}
}
