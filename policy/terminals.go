package policy

import (
	"slices"
	"strconv"

	"github.com/agentd/agentd/internal/match/glob"
)

// An allowance that covers the pseudo-terminals gives a sandbox only its own. Which those are, the kernel knows.
// One of another's needs an allowance that a person wrote for it, or for their folder.

// TerminalFolder holds the pseudo-terminals.
const TerminalFolder = "/dev/pts"

// maxTerminals is the default of kernel.pty.max. A higher number can be named only along with all others.
const maxTerminals = 4096

// OthersTerminal refuses a terminal that is not the sandbox's own.
var OthersTerminal = Unmatched("terminals", "The sandbox was neither given this terminal nor has made it, and what "+
	"is typed or shown there is not its business. To share it, name it with --allow-write.").
	Because(CauseOthersTerminal)

// TerminalPath returns the name of the pseudo-terminal with a number.
func TerminalPath(number int) string { return TerminalFolder + "/" + strconv.Itoa(number) }

func namesTerminals(rule Rule) bool {
	allows := rule.Kind == FilesRead || rule.Kind == FilesWrite
	return allows && rule.Role != RoleProfile && glob.Within(rule.Pattern, TerminalFolder)
}

func (p *Policy) compileTerminals() error {
	if !slices.ContainsFunc(p.List, namesTerminals) {
		return nil
	}
	p.terminals = &Policy{Rules: p.where(namesTerminals)}
	return p.terminals.compilePaths()
}

// Terminal judges op, Read or Write, on a pseudo-terminal that is not the sandbox's own.
func (p *Policy) Terminal(op Op, path string) Decision {
	return p.judge(func(p *Policy) Decision {
		if d := p.at(path).decide(op.right()); !d.Allowed {
			return d
		}
		if p.terminals != nil {
			if d := p.terminals.File(op, path); d.Allowed {
				return d
			}
		}
		return OthersTerminal
	})
}

// NamedTerminals returns the terminals that allowances name for op, Read or Write. A restriction may still refuse one.
func (p *Policy) NamedTerminals(op Op) (numbers []int, every bool) {
	if p.terminals == nil {
		return nil, false
	}
	for number := range maxTerminals {
		if p.terminals.at(TerminalPath(number)).rights&op.right() != 0 {
			numbers = append(numbers, number)
		}
	}
	return numbers, len(numbers) == maxTerminals
}

// terminalGain returns a terminal that p names for more than old does, or "".
func (p *Policy) terminalGain(old *Policy) string {
	for _, op := range []Op{Read, Write} {
		before, _ := old.NamedTerminals(op)
		after, _ := p.NamedTerminals(op)
		for _, number := range after {
			if _, known := slices.BinarySearch(before, number); !known {
				return TerminalPath(number)
			}
		}
	}
	return ""
}
