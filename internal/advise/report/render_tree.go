package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text"
)

const (
	maxTreeCommands = 30
	maxUses         = 3 // of each sort, for one command
)

// tree writes the trees of the sandboxes, or as much of them as suits a page.
func (p *page) tree(r *Report) {
	runs := r.runs[:min(len(r.runs), maxLines)]
	var all []*command
	for _, its := range runs {
		all = append(all, its.root.descendants()...)
	}
	if len(all) == 0 {
		return
	}
	fmt.Fprintf(p, p.heading, "Tree of commands")
	shown := choose(all)
	for _, its := range runs {
		indent := ""
		if r.Several {
			p.item("Sandbox %s", p.quote(its.name()))
			indent = "  "
		}
		p.branch(&its.root, shown, indent)
	}
	if len(r.runs) > len(runs) {
		p.item("and %d more", len(r.runs)-len(runs))
	}
}

// choose picks the commands to show, each with those above it: first what was refused something, then what connected.
func choose(all []*command) map[*command]bool {
	rank := func(c *command) int {
		switch {
		case len(c.refused) > 0, len(c.waived) > 0:
			return 0
		case len(c.connected) > 0:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(all, func(a, b *command) int { return cmp.Compare(rank(a), rank(b)) })
	shown := map[*command]bool{}
	for _, c := range all {
		var path []*command
		for ; c.parent != nil && !shown[c] && len(path) <= maxTreeCommands; c = c.parent {
			path = append(path, c)
		}
		if len(shown)+len(path) > maxTreeCommands {
			continue
		}
		for _, step := range path {
			shown[step] = true
		}
	}
	return shown
}

// branch writes what a command did, and the commands beneath it.
func (p *page) branch(c *command, shown map[*command]bool, indent string) {
	p.uses(indent, "refused: ", c.refused)
	p.uses(indent, "would have been refused: ", c.waived)
	p.uses(indent, "allowed: ", c.connected)
	var hidden []*command
	for _, child := range c.children {
		if !shown[child] {
			hidden = append(append(hidden, child), child.descendants()...)
			continue
		}
		label := cmp.Or(child.program, "?")
		if p.arguments {
			label = cmp.Or(child.line, label)
		}
		fmt.Fprintf(p, "%s- %s (pid %d)\n", indent, p.quote(label), child.pid)
		p.branch(child, shown, indent+"  ")
	}
	if len(hidden) > 0 {
		fmt.Fprintf(p, "%s- and %s\n", indent, sumUp(hidden))
	}
}

func (p *page) uses(indent, verdict string, list tally[use]) {
	ranked := list.ranked(use.String)
	for _, u := range ranked[:min(len(ranked), maxUses)] {
		fmt.Fprintf(p, "%s- %s%s %s%s\n", indent, verdict, p.prose(u.op), p.quote(u.target), times(list[u], "times"))
	}
	if len(ranked) > maxUses {
		fmt.Fprintf(p, "%s- %s%d more\n", indent, verdict, len(ranked)-maxUses)
	}
}

func sumUp(hidden []*command) string {
	var refused, connected uint64
	for _, c := range hidden {
		refused += c.refused.total() + c.waived.total()
		connected += c.connected.total()
	}
	parts := []string{text.Count(uint64(len(hidden)), "more command", "more commands")}
	if refused > 0 {
		parts = append(parts, text.Count(refused, "refusal", "refusals"))
	}
	if connected > 0 {
		parts = append(parts, text.Count(connected, "connection or lookup", "connections or lookups"))
	}
	return strings.Join(parts, ", ")
}
