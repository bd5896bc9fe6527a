package audit

import (
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/policy"
)

// Older releases wrote no typed fields, and said the same in rule names, details and sentences. This file alone
// reads those. Its words are frozen: they must not follow a change in what agentd says.

// Upgrade gives an event from an older log, or from an older broker, the typed fields that it would have today.
// It changes no other field, and nothing in an event that has any of them.
func (e *Event) Upgrade() {
	typed := e.List != "" || e.Role != "" || e.Cause != "" || e.Action != "" || e.From != "" || e.To != "" ||
		e.Request != Request{} || e.Sources != nil || e.Settles != nil
	switch {
	case typed:
	case e.Kind == Lifecycle:
		e.upgradeLifecycle()
	case e.Kind == Tool:
		// A tool's other reasons can repeat the call's arguments.
		if strings.HasPrefix(e.Reason, "The tool needs approval for each") {
			e.Request = oldRequest(e.Reason)
		}
	case e.Kind != Daemon && e.Kind != Limit:
		e.upgradeDecision()
	}
}

func (e *Event) upgradeLifecycle() {
	if e.Op == OpStart || e.Op == OpReload {
		e.Sources = oldSources(e.Reason)
	}
	if e.Detail != "" && slices.Contains([]string{OpApprove, OpReject, OpGrant, OpReload, OpExpire}, e.Op) {
		e.Settles = strings.Fields(e.Detail)
	}
}

func (f *Facts) upgradeDecision() {
	f.Role, f.List = oldRule(f.Rule)
	if f.Kind == File {
		f.upgradeAction()
	}
	if f.Verdict.Refuses() {
		f.Cause = f.oldCause()
	}
	// The reasons of guards and of the proxy can repeat a sandbox's text, and never name a request.
	if f.Verdict == Deny && f.Role != policy.RoleGuard && f.Op != OpRequest {
		f.Request = oldRequest(f.Reason)
	}
}

var (
	oldProfiles = []string{"base", "claude", "codex", "default", "gemini", "review", "strict"}
	oldSections = []string{"files", "network", "sockets", "commands", "syscalls"}
)

// oldRole returns the role of a source, by its name.
func oldRole(source string) policy.Role {
	switch {
	case source == "agentd":
		return policy.RoleGuard
	case source == "baseline":
		return policy.RoleBaseline
	case source == "flags":
		return policy.RoleFlag
	case slices.Contains(oldProfiles, source):
		return policy.RoleProfile
	}
	return policy.RoleFile
}

// oldRule reads a rule's name: SOURCE:LIST[ENTRY], a LIST that lacks an entry, grant[…] or approval[…].
// A source is a file's name and may hold colons, and an entry may hold anything, so the first list counts.
func oldRule(name string) (policy.Role, policy.Kind) {
	if strings.HasPrefix(name, "grant[--") || strings.HasPrefix(name, "approval[") {
		return policy.RoleGrant, ""
	}
	for i := range len(name) {
		if name[i] != ':' {
			continue
		}
		source := name[:i]
		key, _, _ := strings.Cut(name[i+1:], "[")
		if list := oldList(key); list != "" || key == "credentials" || source == "agentd" {
			return oldRole(source), list
		}
	}
	return "", oldList(name)
}

// oldList returns key if it is a list's, such as files.deny.
func oldList(key string) policy.Kind {
	section, list, found := strings.Cut(key, ".")
	if !found || !slices.Contains(oldSections, section) || strings.ContainsAny(list, ".:") {
		return ""
	}
	return policy.Kind(key)
}

// oldCauses has the causes by how their reasons began.
var oldCauses = []struct {
	start string
	cause policy.Cause
}{
	{"A symlink here would redirect a path that this rule restricts.", policy.CauseRedirectsPath},
	{"A symlink here would redirect this rule itself;", policy.CauseRedirectsRule},
	{"This symlink leads to a path that this rule restricts.", policy.CauseLeadsToPath},
	{"Moving this folder would carry off a path that this rule restricts.", policy.CauseCarriesPath},
	{"Moving a folder here could plant a path that this rule restricts.", policy.CausePlantsPath},
	{"The name resolves to the private address ", policy.CausePrivateAddress},
	{"The name resolves to ", policy.CauseAddressOnly},
	{"The address did not come from a recent lookup of an allowed name.", policy.CauseNotLookedUp},
}

func (f *Facts) oldCause() policy.Cause {
	for _, old := range oldCauses {
		if strings.HasPrefix(f.Reason, old.start) {
			return old.cause
		}
	}
	switch {
	case f.Rule == "agentd:landlock":
		return policy.CauseLatePath
	case f.Rule == "agentd:syscalls.deny[seccomp listeners]":
		return policy.CauseSecondListener
	case f.Role == "" && f.List != "":
		return policy.CauseUnlisted
	}
	return policy.CauseRule
}

var oldActions = map[string]Action{
	"truncate": Truncate, "new folder": NewFolder, "new symlink": NewSymlink, "new socket": NewSocket,
	"new special file": NewSpecialFile, "mode": Mode, "owner": Owner, "times": Times,
	"extended attribute": ExtendedAttribute, "attributes": Attributes,
}

// upgradeAction reads a file's detail. Only its first two words are agentd's: the rest is a sandbox's path.
func (f *Facts) upgradeAction() {
	verb, rest, _ := strings.Cut(f.Detail, " ")
	direction, other, _ := strings.Cut(rest, " ")
	switch verb + " " + direction {
	case "rename to", "link to":
		f.Action, f.To = Action(verb), other
	case "rename from", "link from":
		f.Action, f.From = Action(verb), other
	case "symlink to":
		f.Action = NewSymlink
	default:
		f.Action = oldActions[f.Detail]
	}
}

// oldRequest reads the sentence about a request with which a reason ends, if it does.
func oldRequest(reason string) Request {
	if strings.HasSuffix(reason, " requests are waiting already, so none was raised.") {
		return Request{State: NotRaised}
	}
	for _, old := range []struct {
		state         RequestState
		before, after string
	}{
		{Waiting, "A person must approve request", ", outside the sandbox; then a retry works."},
		{WaitingForRoot, "must approve request", ", as root and outside the sandbox; then a retry works."},
		{Rejected, "A person has rejected request", " for it."},
	} {
		rest, found := strings.CutSuffix(reason, old.after)
		space := strings.LastIndexByte(rest, ' ')
		if found && space > 0 && strings.HasSuffix(rest[:space], old.before) {
			return Request{ID: rest[space+1:], State: old.state}
		}
	}
	return Request{}
}

// oldSources reads "… comes from base, default, /a.yaml, flags, /baseline.yaml, agentd." in a reason. The sentence
// after it can name a sandbox's files, so the first end counts.
func oldSources(reason string) (sources []Source) {
	_, list, _ := strings.Cut(reason, "comes from ")
	list, _, found := strings.Cut(list+" ", ", agentd. ")
	if !found {
		return nil
	}
	afterFlags := false
	for name := range strings.SplitSeq(list, ", ") {
		role := oldRole(name)
		known := path.IsAbs(name) || role == policy.RoleProfile || role == policy.RoleFlag
		if !known && len(sources) > 0 { // the comma was in a file's name
			sources[len(sources)-1].Name += ", " + name
			continue
		}
		if afterFlags {
			role = policy.RoleBaseline
		}
		afterFlags = afterFlags || role == policy.RoleFlag
		sources = append(sources, Source{Name: name, Role: role})
	}
	return append(sources, Source{Name: "agentd", Role: policy.RoleGuard})
}
