package importer

import (
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// programName matches a program's name or path, or the start of one and a star.
var programName = text.LazyRegexp(`^[\w./~+-]*[\w+-][\w.+-]*\*?$`)

// builtins are run by the shell itself, so no rule for a program stops them.
var builtins = strings.Fields("alias builtin cd command declare echo eval exec exit export history kill printf " +
	"pwd read set source test trap ulimit umask unset")

// command restricts the commands that start with words. A policy judges a program, and never its arguments.
func (c *converter) command(what string, list policy.Kind, words []string) {
	switch {
	case len(words) == 0 || !programName().MatchString(words[0]):
		c.remark(wider, what, "it names no program, so only "+string(c.tool)+" enforces it")
	case len(words) > 1:
		c.remark(wider, what, "a policy cannot judge arguments, so only "+string(c.tool)+" enforces it; "+
			"to restrict all of "+shown(words[0])+", add it to "+string(list))
	case slices.Contains(builtins, words[0]):
		c.add(what, list, words[0], "")
		c.remark(wider, what, "the shell runs this by itself, and only "+string(c.tool)+" can stop that")
	default:
		c.add(what, list, words[0], "")
		c.remark(narrower, "commands", "a rule holds for every process and all arguments, also where a script "+
			"starts the program, and for its other names")
	}
}
