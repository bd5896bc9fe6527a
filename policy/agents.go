package policy

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"unicode"

	"github.com/agentd/agentd/internal/match/automaton"
	"github.com/agentd/agentd/internal/match/glob"
)

// AgentProfiles are the built-in profiles that agentctl has a command for.
var AgentProfiles = []string{"claude", "codex", "gemini"}

// Agent is a program that is meant to run only in sandboxes.
type Agent struct {
	// Command is a name or a path, as in commands.
	Command string
	// Refused says that it does not run outside. Otherwise that is only recorded.
	Refused bool
}

// Agents is a compiled list of them. It knows a program by its resolved path, and by the path that it was executed as.
type Agents struct {
	List []Agent
	// rules has, for each pattern, the index of its agent as its line.
	rules *Policy
	names *automaton.DFA[listClass]
}

// typedMark starts the path that a program was executed as, which tells it from a resolved one.
const typedMark = "@"

// shimFolder holds programs of the agents' names that only start agentctl. Nothing in such a folder is listed.
const shimFolder = "agentd-shims"

// A list of commands ranks these three in this order, and the highest that matches decides.
const (
	recordedAgent = CommandsAllow
	refusedAgent  = CommandsAsk
	exemptShim    = CommandsDeny
)

// CheckAgent says what is wrong with an agent's command.
func CheckAgent(command string) error {
	if err := checkEntry(CommandsDeny, command); err != nil {
		return err
	}
	if isPath(Rule{Kind: CommandsDeny, Pattern: command}) && !path.IsAbs(command) {
		return fmt.Errorf("%q means something else to each user; give a name, or a path from /, as in /home/*/bin/x",
			command)
	}
	if !path.IsAbs(command) && strings.ContainsFunc(command, unicode.IsSpace) {
		return fmt.Errorf("%q would be one program's name, spaces and all; list each name by itself, with no arguments",
			command)
	}
	if path.Clean(command) != command {
		return fmt.Errorf("%q is not a plain path; write %q", command, path.Clean(command))
	}
	return nil
}

// CompileAgents takes commands that [CheckAgent] has passed.
func CompileAgents(list []Agent) (*Agents, error) {
	r := &Rules{Sources: []Source{{Name: "agents"}}}
	r.List = agentRules(Rule{Kind: exemptShim}, shimFolder+"/*")
	for i, agent := range list {
		spellings, err := glob.Expand(agent.Command)
		if err != nil {
			return nil, err
		}
		rule := Rule{Kind: recordedAgent, Name: "agents[" + agent.Command + "]", Line: i}
		if agent.Refused {
			rule.Kind = refusedAgent
		}
		for _, spelling := range spellings {
			r.List = append(r.List, agentRules(rule, spelling)...)
		}
	}
	a := &Agents{List: list, rules: &Policy{Rules: r}}
	var err error
	a.names, err = a.rules.compileList(false, func(rule *Rule) (string, bool, bool) {
		return rule.Pattern, !rule.Exact, true
	})
	if mistake, ok := errors.AsType[*Error](err); ok {
		return nil, errors.New(mistake.Message)
	}
	return a, err
}

// agentRules does not follow a link that is the program itself: its target may be a launcher that many programs share.
func agentRules(rule Rule, spelling string) (rules []Rule) {
	add := func(pattern string, exact bool) {
		rule.Pattern, rule.Exact = pattern, exact
		rules = append(rules, rule)
	}
	if !path.IsAbs(spelling) {
		add("**/"+spelling, true)
		add(glob.Escape(typedMark)+spelling, true)
		return rules
	}
	folder, name := path.Split(spelling)
	for _, step := range (glob.Links{}).Follow(path.Clean(folder)) {
		if step.Link != "" && !ownedByRoot(step.Link) {
			break
		}
		if step.Pattern != "" {
			add(path.Join(step.Pattern, name), false)
			add(glob.Escape(typedMark)+path.Join(step.Pattern, name), true)
		}
	}
	return rules
}

// Find returns the entry for a program, by its resolved path and the one that it was executed as. Refusals come first.
func (a *Agents) Find(resolved, typed string) (agent Agent, listed bool) {
	for _, name := range []string{resolved, typedMark + typed} {
		d := a.rules.decideList(a.names, name, unlistedCommand)
		if !d.Unlisted() && d.Rule.Kind != exemptShim && !agent.Refused {
			agent = a.List[d.Rule.Line]
			listed = true
		}
	}
	return agent, listed
}

// Automaton returns the list for package bpf. It reads a resolved path as the others do, and one that was executed
// with an @ before it. Read says that a program is listed, and ReadRestricted that it is refused.
func (a *Agents) Automaton() *automaton.DFA[automaton.Verdict] {
	return automaton.Relabel(a.names, func(class listClass) automaton.Verdict {
		rank := rankOf(class)
		return automaton.Verdict{Read: rank == rankAllow || rank == rankAsk, ReadRestricted: rank == rankAsk}
	})
}
