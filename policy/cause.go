package policy

import "path"

// Role says on whose behalf a rule stands. Code decides by a rule's role, never by its name or its reason.
type Role string

// The roles. A rule that only stands for a missing entry has none.
const (
	// RoleProfile is a built-in profile's, and RoleFile that of a file which a person wrote.
	RoleProfile Role = "profile"
	RoleFile    Role = "file"
	RoleFlag    Role = "flag"
	// RoleGrant is what a person granted or approved while the sandbox ran.
	RoleGrant    Role = "grant"
	RoleBaseline Role = "baseline"
	// RoleDefaults is the administrator's too, but a user can lift it.
	RoleDefaults Role = "defaults"
	// RoleGuard is agentd's own.
	RoleGuard Role = "guard"
)

// Cause says why something was refused.
type Cause string

// The causes.
const (
	// CauseRule is a rule that names the target, and CauseUnlisted the lack of one that allows it.
	CauseRule     Cause = "rule"
	CauseUnlisted Cause = "unlisted"

	// These guard a name further down, or a rule itself.
	CauseRedirectsPath Cause = "redirects_path"
	CauseRedirectsRule Cause = "redirects_rule"
	CauseLeadsToPath   Cause = "leads_to_path"
	CauseCarriesPath   Cause = "carries_path"
	CausePlantsPath    Cause = "plants_path"

	// These refuse an allowed name at the address that it has.
	CausePrivateAddress Cause = "private_address"
	CauseAddressOnly    Cause = "address_only"
	CauseNotLookedUp    Cause = "not_looked_up"

	// CauseNotPublic is a file of the system that not every user may read, in a sandbox of root's.
	CauseNotPublic Cause = "not_public"

	// CauseLatePath is an allowed path that appeared after Landlock's grants were fixed.
	CauseLatePath Cause = "late_path"
	// CauseOthersTerminal is a terminal that the sandbox was neither given nor has made.
	CauseOthersTerminal Cause = "others_terminal"
	// CauseSecondListener is a seccomp listener beside the broker's.
	CauseSecondListener Cause = "second_listener"
)

// Cause returns why the operation was refused, or would have been. It is empty for one that is allowed.
func (d Decision) Cause() Cause {
	switch {
	case d.Allowed && !d.Waived:
		return ""
	case d.Rule.Cause != "":
		return d.Rule.Cause
	case d.Unlisted():
		return CauseUnlisted
	}
	return CauseRule
}

// Guard returns a refusal that is agentd's own, and comes from no policy.
func Guard(name, reason string) Decision {
	return Decision{Rule: &Rule{Name: guardProfile + ":" + name, Role: RoleGuard, Reason: reason}}
}

// Unmatched returns a refusal for which no entry of a list can be named.
func Unmatched(list Kind, reason string) Decision {
	return Decision{Rule: implicit(list, reason)}
}

// Because returns the refusal with a more exact cause.
func (d Decision) Because(cause Cause) Decision {
	rule := *d.Rule
	rule.Cause = cause
	d.Rule = &rule
	return d
}

// Role returns the role of the source's rules.
func (s Source) Role() Role {
	switch {
	case s.Live:
		return RoleGrant
	case s.Fixed && s.Builtin && !s.isProfile():
		return RoleGuard
	case s.Fixed:
		return RoleBaseline
	case s.Defaults:
		return RoleDefaults
	case !s.Builtin && !path.IsAbs(s.Name): // the flags, and what agentctl adds to them
		return RoleFlag
	case s.Builtin:
		return RoleProfile
	}
	return RoleFile
}

// withRoles returns a copy of r in which each rule has the role of its source.
func (r *Rules) withRoles() *Rules {
	return r.mapRules(func(rule *Rule) { rule.Role = r.Sources[rule.Source].Role() })
}
