package policy

import "strings"

// storedGuards are the reasons by which alone the first stored rules tell agentd's guards apart. They are copies,
// and stay as they are when a guard's reason is reworded.
var storedGuards = map[string]guardedFile{
	"The sandbox's policy came from this file.":                   policyFileGuard,
	"This program runs outside the sandbox, as one of its tools.": toolGuard,
	"This holds a credential, which only the proxy may read.":     credentialFileGuard,
	"This runs outside the sandbox, to fetch a credential.":       credentialProgramGuard,
}

// Upgrade fills in, from their names and reasons, the fields that rules stored by an earlier version lack. Call it
// on all rules that are read from disk. It leaves this version's as they are.
func (r *Rules) Upgrade() {
	for i := range r.List {
		rule := &r.List[i]
		_, entry, named := strings.Cut(rule.Name, ":"+string(rule.Kind)+"[")
		source := r.Sources[rule.Source]
		if rule.Entry != "" || !named || source.Live {
			continue
		}
		rule.Entry = strings.TrimSuffix(entry, "]")
		if source.Role() == RoleGuard {
			rule.Guards = storedGuards[rule.Reason]
		}
	}
}
