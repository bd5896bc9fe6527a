package sandbox

import (
	"slices"
	"strings"

	"github.com/agentd/agentd/policy"
)

// sharingWarnings says in one line what a new sandbox shares with other programs that a view would keep apart.
func sharingWarnings(view policy.ViewMode, written, bound *policy.Rules) []string {
	var shared []string
	if folders := bound.SharedScratch(); len(folders) > 0 {
		shared = append(shared, "newer files in "+strings.Join(folders, ", "))
	}
	if view == policy.ViewOwn && len(shared) == 0 {
		return nil
	}
	if view == policy.ViewOwn {
		return []string{shared[0] + " stay shared, since an allowance needs the real folder"}
	}
	if slices.ContainsFunc(written.List, func(rule policy.Rule) bool { return rule.Kind == policy.FilesCache }) {
		shared = append(shared, "caches")
	}
	shared = append(shared, "other programs' arguments")
	return []string{"without a view, these stay shared: " + strings.Join(shared, "; ")}
}
