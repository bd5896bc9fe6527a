package explain

import (
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/policy"
)

// Explain adds the advice.
func (s Snapshot) Explain(sandbox string, site Site) api.Explanation {
	x := api.Explanation{Sandbox: sandbox, Denials: s.total, Groups: []api.DenialGroup{}}
	x.Notes = append([]string{}, s.notes...) // in JSON, never null
	for _, g := range slices.Backward(s.groups) {
		x.Groups = append(x.Groups, site.split(sandbox, g)...)
	}
	x.Quiet, x.Dropped = []api.DenialGroup{}, append([]string{}, s.dropped...)
	for _, g := range slices.Backward(s.quiet) {
		x.Quiet = append(x.Quiet, site.split(sandbox, g)...)
	}
	return x
}

func clean(s string) string { return text.UTF8(secret.Mask(s)) }

// split returns one group for the targets that have a remedy, and one for each reason to have none.
func (s Site) split(sandbox string, g *group) (parts []api.DenialGroup) {
	var remedies [][]remedy
	common := api.DenialGroup{Kind: g.kind, Op: g.op, Rule: text.UTF8(g.rule), Reason: text.UTF8(g.why())}
	others := g.count
	for _, t := range g.targets {
		r := remedy{withheld: g.outcome.advice}
		if r.withheld == "" {
			r = s.advise(g.denialKey, t)
		}
		i := slices.IndexFunc(remedies, func(rs []remedy) bool { return rs[0].withheld == r.withheld })
		if i < 0 {
			i = len(parts)
			remedies = append(remedies, nil)
			parts = append(parts, common)
		}
		p := &parts[i]
		p.Targets = append(p.Targets, clean(t.name))
		p.Count += t.count
		p.Repeated = p.Repeated || t.repeated
		remedies[i] = append(remedies[i], r)
		others -= t.count
	}
	parts[0].Count += others
	parts[0].Others = others
	if others > 0 && len(g.folder) > 1 {
		parts[0].Folder = clean(g.folder)
		// One allowance can stand for them all. An exception could not: it would lift other rules too.
		whole := s.advise(g.denialKey, target{name: g.folder})
		if len(parts) == 1 && g.outcome.advice == "" && whole.flag != "" {
			remedies[0] = []remedy{whole}
		}
	}
	for i := range parts {
		parts[i].Fix = combine(parts[i].Rule, remedies[i])
		parts[i].Fix.Grant = s.grantFor(sandbox, remedies[i])
	}
	return parts
}

// combine joins the remedies of one group, which differ only in their entries.
func combine(rule string, remedies []remedy) api.Fix {
	first := remedies[0]
	fix := api.Fix{Withheld: first.withheld}
	if first.remove {
		fix.Remove = rule
	}
	var entries, flags []string
	if slices.Contains(first.lists, policy.NetworkListen) { // an entry there replaces the default
		entries = []string{quote("localhost")}
	}
	asFlags := true
	for _, r := range remedies {
		if entry := quote(r.entry); !slices.Contains(entries, entry) {
			word, ok := shellWord(r.entry)
			entries = append(entries, entry)
			flags = append(flags, r.flag, word)
			asFlags = asFlags && ok && r.flag != ""
		}
	}
	if asFlags {
		fix.Flags = strings.Join(flags, " ")
	}
	previous := ""
	for _, list := range first.lists {
		section, key, _ := strings.Cut(string(list), ".")
		pair := key + ": [" + strings.Join(entries, ", ") + "]}"
		if section == previous {
			last := &fix.Policy[len(fix.Policy)-1]
			*last = strings.TrimSuffix(*last, "}") + ", " + pair
		} else {
			fix.Policy = append(fix.Policy, section+": {"+pair)
		}
		previous = section
	}
	return fix
}
