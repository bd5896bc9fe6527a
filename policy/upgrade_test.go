package policy

import (
	"slices"
	"testing"
)

func TestUpgradeRestoresWhatOldRulesLack(t *testing.T) {
	const text = `version: 1
extends: [base]
files: {deny: [{path: "./{a,b}[0-9]", reason: "The sandbox's policy came from this file."}]}
tools: {greet: {command: [echo]}}
credentials:
  - {env: A, url_env: A_URL, host: example.com, header: "A: {}", file: ~/token}
  - {env: B, url_env: B_URL, host: example.com, header: "B: {}", command: [echo]}`
	p, _, err := load(request(text), request("version: 1\nfiles: {deny: [/a]}"), nowhere)
	must(t, err)
	// The first release stored no guards.
	p.Rules = p.where(func(rule Rule) bool { return !slices.Contains(guardKinds, rule.Kind) })
	old := stored(t, p.ForHelper())
	old.Upgrade()
	if !slices.Equal(old.withRoles().List, p.List) {
		t.Error("the upgraded rules differ from this version's")
	}
	for _, guard := range storedGuards {
		if !slices.ContainsFunc(old.List, func(rule Rule) bool { return rule.Guards == guard }) {
			t.Errorf("no rule guards the %s", guard)
		}
	}
}
