package policy

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/match/glob"
)

// words returns n different lower-case words.
func words(n int) (list []string) {
	rng := rand.New(rand.NewPCG(1, 2))
	for i := range n {
		word := ""
		for range 4 + rng.IntN(4) {
			word += string(rune('a' + rng.IntN(26)))
		}
		list = append(list, fmt.Sprint(word, i))
	}
	return list
}

// large is an honest policy that extends default. Entry i goes into a list and a form by turns.
type large struct {
	name, section string
	n             int
	lists, forms  []string
}

var recursiveForms = []string{"**/%s", "**/*.%s", "**/%s*", "**/*%s*", "**/%s/config", "/**/.%s", "src/**/%s"}

// A * in the middle of a name is the dearest honest form: each multiplies the other patterns.
var withMiddles = append(slices.Repeat(recursiveForms, 7), "**/%s*.json")

var larges = []large{
	{"10000 paths", "files", 10_000, []string{"read", "write", "deny", "protect", "no_delete"},
		[]string{"~/src/%s/internal/main.go", "./%s"}},
	{"10000 hosts", "network", 10_000, []string{"allow", "allow", "deny"}, []string{"*.%s.example.com", "*.%s.org:22"}},
	{"15 recursive", "files", 15, []string{"deny", "protect", "no_delete"}, withMiddles[42:]},
	{"15 infixes", "files", 15, []string{"deny", "protect", "no_delete"}, []string{"**/*%s*"}},
	{"500 recursive", "files", 500, []string{"deny", "protect", "no_delete"}, withMiddles},
	{"500 recursive with exceptions", "files", 500, []string{"deny", "protect", "no_delete", "except", "write"},
		recursiveForms},
	{"1000 commands", "commands", 1000, []string{"allow", "deny"}, []string{"%s", "/nowhere/%s/**", "%s-*"}},
}

func (l large) request() *Spec {
	lists := map[string]string{}
	for i, word := range words(l.n) {
		lists[l.lists[i%len(l.lists)]] += "    - '" + fmt.Sprintf(l.forms[i%len(l.forms)], word) + "'\n"
	}
	text := "version: 1\n" + l.section + ":\n"
	for list, entries := range lists {
		text += "  " + list + ":\n" + entries
	}
	return request(text)
}

func TestLargePolicies(t *testing.T) {
	t.Parallel()
	for _, l := range larges {
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			p := mustLoad(t, l.request(), nowhere)
			for i, word := range words(l.n) {
				if l.lists[i%len(l.lists)] != "deny" {
					continue
				}
				matching := strings.NewReplacer("/**/", "/_/", "**", "_", "*", "_", "~", "../home", ":22", "")
				name := matching.Replace(fmt.Sprintf(l.forms[i%len(l.forms)], word))
				d := p.File(Exec, glob.Resolve(join(nowhere.Workspace, name)))
				if l.section == "network" {
					d = p.Lookup(name)
				}
				if d.Allowed || !d.Unlisted() && !strings.Contains(d.Rule.Name, word) ||
					d.Unlisted() && l.section != "commands" {
					t.Fatalf("%s: got %t by %s", name, d.Allowed, d.Rule.Name)
				}
			}
		})
	}
}

var exponential = "version: 1\nfiles:\n  deny:\n    - '**/*.pem'\n    - '**/*a" + strings.Repeat("?", 30) + "'"

func TestExponentialPatternsAreRefused(t *testing.T) {
	for _, text := range []string{exponential,
		"version: 1\nfiles:\n  protect:\n    - b\n    - '**/a" + strings.Repeat("/*", 30) + "/b'"} {
		_, _, err := load(request(text), nil, nowhere)
		wantError(t, err, policyFile+":5: ", "too complex")
	}
}

func TestDeepPaths(t *testing.T) {
	p := mustLoad(t, request("version: 1\nfiles: {deny: ['**/.env']}"), nowhere)
	wantRights(t, p, nowhere.Workspace+strings.Repeat("/folder", 1000),
		map[string]string{".env": "", "a": "rwd", "\xff\n/.env": ""})
}

func second[T any](_ T, err error) error { return err }

func BenchmarkDefault(b *testing.B) {
	rules, err := Parse(&Spec{}, nil)
	must(b, err)
	p := mustLoad(b, &Spec{}, nowhere)
	run := func(name string, step func() error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(b, step())
			}
		})
	}
	parse := func() error { return second(Parse(&Spec{}, nil)) }
	run("Parse", func() error {
		parsedBuiltins.Clear()
		return parse()
	})
	run("ParseAgain", parse)
	run("Bind", func() error {
		_, _, err := rules.Bind(nowhere)
		return err
	})
	run("Compile", func() error {
		recentPaths.kept = nil
		return second(Compile(p.Rules))
	})
	run("CompileAgain", func() error { return second(Compile(p.Rules)) })
	run("Recompile", func() error { return second(Recompile(p.Rules, p.Compiled())) })
	b.Run("File", func(b *testing.B) {
		for b.Loop() {
			p.File(Write, "/nowhere/ws/internal/automaton/compile.go")
		}
	})
}

func BenchmarkLarge(b *testing.B) {
	for _, l := range larges {
		b.Run(l.name, func(b *testing.B) {
			r, states := l.request(), 0
			for b.Loop() {
				recentPaths.kept = nil
				p := mustLoad(b, r, nowhere)
				states = p.paths.Len() + p.commands.Len() + p.hosts.names.Len()
			}
			b.ReportMetric(float64(states), "states")
		})
	}
	b.Run("refusal", func(b *testing.B) {
		for b.Loop() {
			if _, _, err := load(request(exponential), nil, nowhere); err == nil {
				b.Fatal("it compiled")
			}
		}
	})
}
