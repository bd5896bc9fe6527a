package api

import "github.com/agentd/agentd/internal/audit"

// Explanation is what a sandbox was refused.
type Explanation struct {
	Sandbox string `json:"sandbox"`
	// Denials counts all that are not quiet, also those of groups that are no longer listed.
	Denials uint64 `json:"denials"`
	// Groups has the most recent first.
	Groups []DenialGroup `json:"groups"`
	// Quiet has the latest denials that programs usually do without, and Dropped the variables that were left out.
	Quiet   []DenialGroup `json:"quiet"`
	Dropped []string      `json:"dropped"`
	// Notes tell of limits that were reached, and of inner sandboxes and sudo.
	Notes []string `json:"notes"`
	// Lost counts the events, of any sandbox, that were lost while this one ran.
	Lost uint64 `json:"lost"`
}

// Empty reports whether there is nothing to tell.
func (x Explanation) Empty() bool {
	return x.Denials == 0 && len(x.Notes)+len(x.Quiet)+len(x.Dropped) == 0
}

// HookCall is what a hook says of itself when it asks for the new denials.
type HookCall struct {
	// Failed adds the quiet denials and the dropped variables that have not been told yet.
	Failed bool
	// WouldWait makes a pending request a [Conflict], so that nothing is marked as told before its answer.
	WouldWait bool
}

// DenialGroup is the denials of one operation by one rule.
type DenialGroup struct {
	Kind   audit.Kind `json:"kind"`
	Op     string     `json:"op"`
	Rule   string     `json:"rule"`
	Reason string     `json:"reason"`
	Count  uint64     `json:"count"`
	// Targets are the most recent. Others counts the denials of earlier ones, and Folder holds them all.
	Targets []string `json:"targets"`
	Others  uint64   `json:"others,omitempty"`
	Folder  string   `json:"folder,omitempty"`
	// Repeated says that one of the targets was refused three times in a row.
	Repeated bool `json:"repeated,omitempty"`
	Fix      Fix  `json:"fix"`
}

// Fix is what a person could change to allow a group's targets.
type Fix struct {
	// Remove names a rule that has to go, besides whatever has to be added.
	Remove string `json:"remove,omitempty"`
	// Policy is lines of YAML. Flags, if set, is words for a shell that do the same.
	Policy []string `json:"policy,omitempty"`
	Flags  string   `json:"flags,omitempty"`
	// Grant, if set, is a command that allows it while the sandbox runs.
	Grant string `json:"grant,omitempty"`
	// Withheld says why no change is suggested.
	Withheld string `json:"withheld,omitempty"`
}
