package policy

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"
)

// model is a random policy of several files, and the naive reading of it that the automata are
// held against. It shares no code with them.
type model struct {
	*rand.Rand
	extends [][]int // file i extends some of the later ones; file 0 is the policy
	rules   []modelRule
}

type modelRule struct {
	file    int
	kind    Kind
	pattern string
}

func (r modelRule) name() string { return fmt.Sprintf("%d.yaml:%s[%s]", r.file, r.kind, r.pattern) }

func newModel(seed uint64, entry func(*model) (Kind, string)) *model {
	m := &model{Rand: rand.New(rand.NewPCG(seed, 1))}
	m.extends = make([][]int, 1+m.IntN(4))
	for file := 1; file < len(m.extends); file++ {
		for range 1 + m.IntN(2) {
			by := m.IntN(file)
			m.extends[by] = append(m.extends[by], file)
		}
	}
	for range 1 + m.IntN(12) {
		kind, pattern := entry(m)
		m.rules = append(m.rules, modelRule{m.IntN(len(m.extends)), kind, pattern})
	}
	return m
}

func pick[T any](m *model, choices ...T) T { return choices[m.IntN(len(choices))] }

// compile writes the files with their entries in a new order each time.
func (m *model) compile(t *testing.T) *Policy {
	t.Helper()
	r := &Spec{Policy: "/nowhere/0.yaml", Files: map[string]string{}}
	for file, bases := range m.extends {
		var names []string
		for _, i := range m.Perm(len(bases)) {
			names = append(names, fmt.Sprint(bases[i], ".yaml"))
		}
		text := fmt.Sprintf("version: 1\nextends: [%s]\n", strings.Join(names, ", "))
		sections := map[string]map[string][]string{}
		for _, i := range m.Perm(len(m.rules)) {
			if rule := m.rules[i]; rule.file == file {
				section, list, _ := strings.Cut(string(rule.kind), ".")
				if sections[section] == nil {
					sections[section] = map[string][]string{}
				}
				sections[section][list] = append(sections[section][list], rule.pattern)
			}
		}
		for _, section := range []string{"files", "sockets", "commands", "network"} {
			lists, err := json.Marshal(sections[section])
			must(t, err)
			text += fmt.Sprintf("%s: %s\n", section, lists)
		}
		r.Files[fmt.Sprintf("/nowhere/%d.yaml", file)] = text
	}
	return mustLoad(t, r, nowhere)
}

func (m *model) builds(a, b int) bool {
	return a == b || slices.ContainsFunc(m.extends[a], func(base int) bool { return m.builds(base, b) })
}

// matching returns the rules of the given kinds that cover something.
func (m *model) matching(covers func(modelRule) bool, kinds ...Kind) (found []modelRule) {
	for _, rule := range m.rules {
		if slices.Contains(kinds, rule.kind) && covers(rule) {
			found = append(found, rule)
		}
	}
	return found
}

// check compares a decision with the rules that allow and restrict, also for the rule it names.
func (m *model) check(t *testing.T, what string, got Decision, allow, restrict []modelRule) {
	t.Helper()
	deciding := restrict
	if len(restrict) == 0 {
		deciding = allow
	}
	named := slices.ContainsFunc(deciding, func(r modelRule) bool { return r.name() == got.Rule.Name })
	if got.Allowed != (len(allow) > 0 && len(restrict) == 0) || !named && (len(deciding) > 0 || !got.Unlisted()) {
		t.Fatalf("%s: got %t by %s, but %v allow and %v restrict\nrules: %v\nextends: %v", what, got.Allowed,
			got.Rule.Name, allow, restrict, m.rules, m.extends)
	}
}

var (
	modelNames = []string{"a", "a", "b", "b", "ab", "ba", "aab", "é", ".a", "*", "c"}
	modelGlobs = []string{"a", "a", "b", "b", "ab", "é", "*", "**", "**", "?", "??", "a*", "*b", "*a*", "a?*", "a*b",
		"[a-b]", "[!a]", "[^b]*", "{a,ba}", "{a*,?b}", `\*`}
)

func (m *model) join(parts []string, most int) string {
	var chosen []string
	for range 1 + m.IntN(most) {
		chosen = append(chosen, pick(m, parts...))
	}
	return strings.Join(chosen, "/")
}

func (m *model) pathPattern() string {
	if m.IntN(8) == 0 {
		return pick(m, ".", "~", "./a", "./b/")
	}
	return pick(m, "./", "./", "./", "./", "~/", "/nowhere/ws/", "/**/", "../*/") + m.join(modelGlobs, 3)
}

func (m *model) path() string {
	return pick(m, nowhere.Workspace, nowhere.Workspace, nowhere.Workspace, nowhere.Home) + "/" + m.join(modelNames, 4)
}

// globMatches matches component by component. With subtree, name may go on after the pattern ends.
func globMatches(pattern, name []string, subtree bool) bool {
	switch {
	case len(pattern) == 0:
		return subtree || len(name) == 0
	case pattern[0] == "**":
		return globMatches(pattern[1:], name, subtree) || len(name) > 0 && globMatches(pattern, name[1:], subtree)
	}
	return len(name) > 0 &&
		slices.ContainsFunc(strings.Split(strings.Trim(pattern[0], "{}"), ","), func(choice string) bool {
			ok, _ := path.Match(strings.Replace(choice, "[!", "[^", 1), name[0])
			return ok
		}) && globMatches(pattern[1:], name[1:], subtree)
}

func coversPath(name string) func(modelRule) bool {
	return func(r modelRule) bool {
		pattern := strings.Replace(r.pattern, "~", nowhere.Home, 1)
		if !path.IsAbs(pattern) {
			pattern = nowhere.Workspace + "/" + pattern
		}
		return globMatches(strings.Split(path.Clean(pattern), "/"), strings.Split(name, "/"), true)
	}
}

// file returns the rules that allow op on a path, and those that restrict it.
func (m *model) file(op Op, name string) (allow, restrict []modelRule) {
	allowAndRestrict := map[Op][2][]Kind{
		Read:    {{FilesRead, FilesWrite}, {FilesDeny}},
		Write:   {{FilesWrite}, {FilesDeny, FilesProtect, FilesAsk}},
		Delete:  {{FilesWrite}, {FilesDeny, FilesProtect, FilesNoDelete, FilesAsk}},
		Connect: {{SocketsAllow}, {FilesDeny, SocketsDeny}},
	}
	kinds := allowAndRestrict[op]
	covers := coversPath(name)
	exceptions := m.matching(covers, FilesExcept)
	return m.matching(covers, kinds[0]...), slices.DeleteFunc(m.matching(covers, kinds[1]...), func(r modelRule) bool {
		return r.kind != SocketsDeny &&
			slices.ContainsFunc(exceptions, func(e modelRule) bool { return m.builds(e.file, r.file) })
	})
}

func (m *model) allows(op Op, name string) bool {
	allow, restrict := m.file(op, name)
	return len(allow) > 0 && len(restrict) == 0
}
