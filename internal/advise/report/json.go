package report

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

type (
	// JSON is the report for programs. Fields may be added, but never removed or retyped. No list is ever null.
	JSON struct {
		Sandboxes   []jsonSandbox `json:"sandboxes"`
		Refused     []jsonDenial  `json:"refused"`
		WouldRefuse []jsonDenial  `json:"would_refuse"`
		Files       []jsonFile    `json:"files"`
		Hosts       []jsonCount   `json:"hosts"`
		Programs    []jsonCount   `json:"programs"`
		Quiet       uint64        `json:"quiet"`
		Lost        uint64        `json:"lost"`
		Expired     bool          `json:"expired"`
		Truncated   bool          `json:"truncated"`
	}
	jsonSandbox struct {
		audit.Sandbox
		Host      string       `json:"host"`
		Command   string       `json:"command,omitempty"`
		Workspace string       `json:"workspace,omitempty"`
		Started   time.Time    `json:"started,omitzero"`
		Ended     time.Time    `json:"ended,omitzero"`
		Digest    string       `json:"digest,omitempty"`
		AuditOnly bool         `json:"audit_only,omitempty"`
		Cause     policy.Cause `json:"cause,omitempty"`
		Status    audit.Status `json:"status,omitzero"`
		Notes     []string     `json:"notes"`
		jsonUses
		Commands []jsonCommand `json:"commands"`
	}
	// jsonCommand names its parent, since a sandbox can nest commands deeper than a parser goes.
	jsonCommand struct {
		ID      int       `json:"id"`
		Parent  int       `json:"parent,omitempty"`
		PID     int       `json:"pid"`
		Time    time.Time `json:"time"`
		Program string    `json:"program"`
		Command string    `json:"command,omitempty"`
		jsonUses
	}
	jsonUses struct {
		Connected   []jsonUse `json:"connected"`
		Refused     []jsonUse `json:"refused"`
		WouldRefuse []jsonUse `json:"would_refuse"`
	}
	jsonUse struct {
		Kind   audit.Kind `json:"kind"`
		Op     string     `json:"op"`
		Target string     `json:"target"`
		Count  uint64     `json:"count"`
	}
	jsonDenial struct {
		jsonUse
		Rule   string `json:"rule"`
		Reason string `json:"reason"`
	}
	jsonFile struct {
		Path   string `json:"path"`
		Change string `json:"change"`
	}
	jsonCount struct {
		Target string `json:"target"`
		Count  uint64 `json:"count"`
	}
)

// ForPrograms returns the report with no list cut short, once some sandbox has been found.
func (r *Report) ForPrograms() JSON {
	whole := JSON{
		Sandboxes: listOf(r.runs, (*run).asJSON),
		Refused:   denialsAsJSON(r.denials), WouldRefuse: denialsAsJSON(r.waived),
		Hosts: countsAsJSON(r.hosts), Programs: countsAsJSON(r.commands),
		Files: listOf(slices.Collect(maps.Keys(r.files)), func(f file) jsonFile {
			return jsonFile{path.Join(f.workspace, f.name), r.files[f]}
		}),
		Quiet: r.quiet, Lost: r.lost, Truncated: r.overflowed,
		Expired: slices.ContainsFunc(r.runs, func(r *run) bool { return r.AllowedExpired || r.SurplusExpired }),
	}
	slices.SortFunc(whole.Files, func(a, b jsonFile) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Change, b.Change))
	})
	return whole
}

func listOf[From, To any](from []From, convert func(From) To) []To {
	list := make([]To, 0, len(from))
	for _, item := range from {
		list = append(list, convert(item))
	}
	return list
}

func (r *run) asJSON() jsonSandbox {
	s := jsonSandbox{
		Sandbox: r.Sandbox, Host: r.host, Command: r.Command, Workspace: r.Workspace,
		Digest: r.digest, AuditOnly: r.auditOnly, Cause: r.end.Cause, Status: r.end.Status,
		Notes: listOf(r.notes, strings.Clone), jsonUses: r.root.usesAsJSON(),
	}
	if r.Started {
		s.Started = r.First
	}
	if r.Ended {
		s.Ended = r.Last
	}
	ids := map[*command]int{}
	s.Commands = listOf(r.root.descendants(), func(c *command) jsonCommand {
		id := len(ids) + 1
		ids[c] = id
		return jsonCommand{id, ids[c.parent], c.pid, c.at, c.program, c.line, c.usesAsJSON()}
	})
	return s
}

func (c *command) usesAsJSON() jsonUses {
	convert := func(list tally[use]) []jsonUse {
		return listOf(list.ranked(use.String), func(u use) jsonUse { return jsonUse{u.kind, u.op, u.target, list[u]} })
	}
	return jsonUses{convert(c.connected), convert(c.refused), convert(c.waived)}
}

func denialsAsJSON(list tally[denial]) []jsonDenial {
	return listOf(list.ranked(denial.order), func(d denial) jsonDenial {
		return jsonDenial{jsonUse{d.kind, d.op, d.target, list[d]}, d.rule, d.reason}
	})
}

func countsAsJSON(list tally[string]) []jsonCount {
	return listOf(list.ranked(strings.Clone), func(name string) jsonCount { return jsonCount{name, list[name]} })
}
