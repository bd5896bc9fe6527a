package policy

import (
	"slices"
)

// Fixed returns the policy that allows every file, less the restrictions of these bound rules that
// nothing lifts: the baseline's and agentd's own.
func (r *Rules) Fixed() (*Policy, error) {
	list := slices.DeleteFunc(slices.Clone(r.List), func(rule Rule) bool { return !r.Sources[rule.Source].Fixed || rule.Kind == commandsAllow })
	return Compile(&Rules{Sources: r.Sources, List: append(list, Rule{Kind: FilesWrite, Pattern: "/"})})
}
