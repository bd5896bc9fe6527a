package policy

var unlistedCommand = implicit(CommandsAllow,
	"The policy lists the commands that may run, and this is not one of them.")

func (p *Policy) compileCommands() (err error) {
	p.commands, err = p.compileList(p.onlyListed, func(r *Rule) (string, bool, bool) {
		if r.Kind.section() != commandsSection {
			return "", false, false
		}
		if isPath(*r) {
			return r.Pattern, !r.Exact, true
		}
		return "**/" + r.Pattern, false, true // a file of that name, not what is in a folder of that name
	})
	return err
}

// command judges executing a file that may be read.
func (p *Policy) command(path string, readable Decision) Decision {
	d := p.decideList(p.commands, path, unlistedCommand)
	if d.Unlisted() && !p.onlyListed {
		return readable
	}
	return d
}
