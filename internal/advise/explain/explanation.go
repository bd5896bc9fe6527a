package explain

import (
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
)

// Explanation is what a sandbox was refused. Quiet denials are left out.
type Explanation struct {
	Sandbox string `json:"sandbox"`
	// Denials counts them all, also those of groups that are no longer listed.
	Denials uint64 `json:"denials"`
	// Groups has the most recent first.
	Groups []Group `json:"groups"`
	// Notes tell of limits that were reached, and of inner sandboxes and sudo.
	Notes []string `json:"notes"`
	// Lost counts the events, of any sandbox, that were lost while this one ran.
	Lost uint64 `json:"lost"`
}

// Group is the denials of one operation by one rule.
type Group struct {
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
	// Withheld says why no change is suggested.
	Withheld string `json:"withheld,omitempty"`
}

// Explain adds the advice.
func (s Snapshot) Explain(sandbox string, site Site) Explanation {
	x := Explanation{Sandbox: sandbox, Denials: s.total, Groups: []Group{}, Notes: append([]string{}, s.notes...)}
	for _, g := range slices.Backward(s.groups) {
		x.Groups = append(x.Groups, site.split(g)...)
	}
	return x
}

func clean(s string) string { return text.UTF8(secret.Mask(s)) }

// split returns one group for the targets that have a remedy, and one for each reason to have none.
func (s Site) split(g *group) (parts []Group) {
	var remedies [][]remedy
	others := g.count
	for _, t := range g.targets {
		r := remedy{withheld: g.outcome.advice}
		if r.withheld == "" {
			r = s.advise(g.cause, t)
		}
		i := slices.IndexFunc(remedies, func(rs []remedy) bool { return rs[0].withheld == r.withheld })
		if i < 0 {
			i, remedies = len(parts), append(remedies, nil)
			parts = append(parts, Group{Kind: g.kind, Op: g.op, Rule: text.UTF8(g.rule), Reason: text.UTF8(g.why())})
		}
		p := &parts[i]
		p.Targets, p.Count, p.Repeated = append(p.Targets, clean(t.name)), p.Count+t.count, p.Repeated || t.repeated
		remedies[i], others = append(remedies[i], r), others-t.count
	}
	if first := &parts[0]; others > 0 {
		if first.Count, first.Others = first.Count+others, others; len(g.folder) > 1 {
			first.Folder = clean(g.folder)
		}
		// One allowance can stand for them all. An exception could not: it would lift other rules too.
		if whole := s.advise(g.cause, target{name: g.folder}); len(parts) == 1 && g.outcome.advice == "" && first.Folder != "" && whole.flag != "" {
			remedies[0] = []remedy{whole}
		}
	}
	for i := range parts {
		parts[i].Fix = combine(parts[i].Rule, remedies[i])
	}
	return parts
}

// combine joins the remedies of one cause, which differ only in their entries.
func combine(rule string, remedies []remedy) Fix {
	first := remedies[0]
	fix := Fix{Withheld: first.withheld}
	if first.remove {
		fix.Remove = rule
	}
	var entries, flags []string
	if slices.Contains(first.lists, "network.listen") { // an entry there replaces the default
		entries = []string{quote("localhost")}
	}
	asFlags := true
	for _, r := range remedies {
		if entry := quote(r.entry); !slices.Contains(entries, entry) {
			word, ok := shellWord(r.entry)
			entries, flags, asFlags = append(entries, entry), append(flags, r.flag, word), asFlags && ok && r.flag != ""
		}
	}
	if asFlags {
		fix.Flags = strings.Join(flags, " ")
	}
	previous := ""
	for _, list := range first.lists {
		section, key, _ := strings.Cut(list, ".")
		pair := key + ": [" + strings.Join(entries, ", ") + "]}"
		if section == previous {
			last := &fix.Policy[len(fix.Policy)-1]
			*last = strings.TrimSuffix(*last, "}") + ", " + pair
		} else {
			fix.Policy, previous = append(fix.Policy, section+": {"+pair), section
		}
	}
	return fix
}
