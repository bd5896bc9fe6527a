// Package wording holds the words of an event that one package writes and another reads back, as explain
// and learn do. They are in stored logs too, so whoever changes one must go on reading the old.
package wording

import (
	"slices"
	"strings"
)

// Parts of a reason.
const (
	// OnlyByAddress and PrivateAddress mark a name that is allowed, but not at the address that it has.
	OnlyByAddress  = "only an address rule"
	PrivateAddress = "private address"
	// RecentLookup marks a name that is allowed, at an address that no lookup has opened.
	RecentLookup = "recent lookup"
	// ComesFrom leads the list of a policy's sources, in a sandbox's start.
	ComesFrom = "comes from "
)

// The reasons of refusals that guard a name further down, or a rule itself.
const (
	RedirectsPath = "A symlink here would redirect a path that this rule restricts."
	RedirectsRule = "A symlink here would redirect this rule itself; only what lies beneath it may be a link."
	LeadsToPath   = "This symlink leads to a path that this rule restricts."
	CarriesPath   = "Moving this folder would carry off a path that this rule restricts."
	PlantsPath    = "Moving a folder here could plant a path that this rule restricts."
)

// Anchored reports whether a reason is one of those.
func Anchored(reason string) bool {
	return slices.ContainsFunc([]string{RedirectsPath, RedirectsRule, LeadsToPath, CarriesPath, PlantsPath},
		func(sentence string) bool { return strings.Contains(reason, sentence) })
}

// The sources of rules that no user wrote, as a rule's name starts with them.
const (
	Guard    = "agentd"
	Baseline = "baseline"
	Flags    = "flags"
)

// Listeners names the refusal of a second seccomp listener.
const Listeners = "seccomp listeners"

// The detail of a file's event. That of a move is its verb, To or From, and the other name.
const (
	Truncate     = "truncate"
	Rename, Link = "rename", "link"
	To, From     = " to ", " from "
)

// Waiting returns the end of the reason for a denial that a request waits for.
func Waiting(id string, root bool) string {
	if root {
		return " An administrator must approve request " + id + ", as root and outside the sandbox; then a retry works."
	}
	return " A person must approve request " + id + ", outside the sandbox; then a retry works."
}

// Rejected returns it once the request has been rejected.
func Rejected(id string) string { return " A person has rejected request " + id + " for it." }
