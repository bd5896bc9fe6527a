package explain

import (
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
)

// Explanation is what a sandbox was refused.
//
// Deprecated: use api.Explanation.
type Explanation = api.Explanation

// Explain adds the advice.
func (s Snapshot) Explain(sandbox string, site Site) api.Explanation {
	x := api.Explanation{Sandbox: sandbox, Denials: s.total, Groups: []api.DenialGroup{}, Notes: append([]string{}, s.notes...)}
	for _, g := range slices.Backward(s.groups) {
		x.Groups = append(x.Groups, site.split(g)...)
	}
	return x
}

func clean(s string) string { return text.UTF8(secret.Mask(s)) }

// split returns one group for the targets that have a remedy, and one for each reason to have none.
func (s Site) split(g *group) (parts []api.DenialGroup) {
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
			parts = append(parts, api.DenialGroup{Kind: g.kind, Op: g.op, Rule: text.UTF8(g.rule), Reason: text.UTF8(g.why())})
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
func combine(rule string, remedies []remedy) api.Fix {
	first := remedies[0]
	fix := api.Fix{Withheld: first.withheld}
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
