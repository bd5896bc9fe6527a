// Package hooks knows git's hooks: their names, Git LFS's own, and the scripts that one runs.
package hooks

import (
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text"
)

// Names are those that githooks(5) lists.
var Names = strings.Fields(`applypatch-msg commit-msg fsmonitor-watchman p4-changelist p4-post-changelist
	p4-pre-submit p4-prepare-changelist post-applypatch post-checkout post-commit post-index-change post-merge
	post-receive post-rewrite post-update pre-applypatch pre-auto-gc pre-commit pre-merge-commit pre-push pre-rebase
	pre-receive prepare-commit-msg proc-receive push-to-checkout reference-transaction sendemail-validate update`)

// SampleSuffix ends the names of the examples that a new repository gets. git runs none of them.
const SampleSuffix = ".sample"

var lfsNames = []string{"post-checkout", "post-commit", "post-merge", "pre-push"}

// lfsHook matches the hook of every release. They differ in the message, which here can only be text.
var lfsHook = text.LazyRegexp(`^#!/bin/sh\n` +
	`command -v git-lfs >/dev/null 2>&1 \|\| \{ (?:echo >&2|printf >&2 "\\n%s\\n\\n") "(?:[^"$\x60\\\n]|\\n)*"; ` +
	`exit 2; \}\ngit lfs ([a-z-]+) "\$@"\n?$`)

// MayBeLFS reports whether Git LFS installs a hook of this name.
func MayBeLFS(name string) bool { return slices.Contains(lfsNames, name) }

// IsLFS reports whether content is the hook that Git LFS installs under a name.
func IsLFS(name, content string) bool {
	if !MayBeLFS(name) {
		return false
	}
	m := lfsHook().FindStringSubmatch(content)
	return m != nil && m[1] == name
}
