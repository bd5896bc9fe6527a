package policy

import (
	"reflect"
	"testing"
)

func TestRecompileAgreesWithCompile(t *testing.T) {
	var previous []byte
	for seed := range uint64(100) {
		p := newModel(seed, askEntry).compile(t)
		own := p.Compiled()
		for name, compiled := range map[string][]byte{"its own": own, "another's": previous,
			"a part": own[:len(own)/2]} {
			recentPaths.kept = nil
			again, err := Recompile(p.Rules, compiled)
			must(t, err)
			if name == "its own" && recentPaths.kept != nil {
				t.Fatalf("seed %d: the automaton was built again", seed)
			}
			if !reflect.DeepEqual(again.paths, p.paths) {
				t.Fatalf("seed %d: with %s, the automaton differs", seed, name)
			}
		}
		previous = own
	}
}

func TestOnlyTheSameRulesShareAnAutomaton(t *testing.T) {
	load := func(text string) *Policy {
		return mustLoad(t, request("version: 1\nextends: [inner.yaml]\n"+text, "inner.yaml",
			bare+"files: {write: [.], protect: [./a]}"), nowhere)
	}
	recentPaths.kept = nil
	first := load("files: {protect: [./b]}")
	if load("files: {protect: [./b]}").paths != first.paths {
		t.Error("the same rules were compiled twice")
	}
	wantRights(t, first, nowhere.Workspace, map[string]string{"a": "r", "b": "r"})
	wantRights(t, load("files: {deny: [./b]}"), nowhere.Workspace, map[string]string{"a": "r", "b": ""})
	wantRights(t, load("files: {except: [./a]}"), nowhere.Workspace, map[string]string{"a": "rwd", "b": "rwd"})
}
