package policy

import (
	"fmt"
	"path"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
)

// Spelling says whether an entry of a folder can answer to more than one name.
type Spelling int

// The ways of a folder.
const (
	// Exact folders tell all names apart.
	Exact Spelling = iota
	// Foldable ones do so for now, but their file system lets whoever owns a folder have it ignore case.
	Foldable
	// Loose ones ignore case, and may know short names and other forms of a letter too.
	Loose
	// Unknown ones could not be examined.
	Unknown
)

// Folders is what [Policy.CheckSpellings] needs to know of the file system.
type Folders interface {
	// Spelling examines a resolved path. ok is false if no folder of interest is there, or beneath.
	Spelling(dir string) (s Spelling, ok bool)
	// Mounts lists the mount points beneath a folder.
	Mounts(dir string) []string
}

// CheckSpellings returns an [*Error] if a restriction could be passed by another spelling of a name. Rules
// judge names byte by byte, and the other names that a file system takes cannot all be listed. Call it with
// the rights of the sandbox's user.
func (p *Policy) CheckSpellings(folders Folders) error {
	for _, rule := range p.List {
		op, takes := Read, pathKinds[rule.Kind].takes
		switch {
		case rule.Kind == workspaceTop && p.at(rule.literal()).inZone(): // case is folded, but a short name would pass
			op, takes = Write, mayChange
			rule.Pattern = path.Join(rule.Pattern, ".vscode")
		case rule.Kind == CommandsDeny || rule.Kind == CommandsAsk:
			op, takes = Exec, mayRead
		case takes == mayConnect:
			op = Connect
		case takes == mayDelete:
			op = Delete
		case takes == mayChange:
			op = Write
		}
		if takes == 0 || !path.IsAbs(rule.Pattern) || p.AuditOnly && !p.fixed(rule) {
			continue
		}
		if name, literal := glob.Literal(rule.Pattern); literal && p.File(op, name).Allowed {
			continue // an exception has lifted it
		}
		check := spellingCheck{p, folders, rule, takes}
		if err := check.follow("/", glob.Components(rule.Pattern)); err != nil {
			return err
		}
	}
	return nil
}

// spellingCheck looks at each folder in which a component of one restriction is looked up.
type spellingCheck struct {
	*Policy
	folders Folders
	rule    Rule
	takes   rights
}

// follow checks the components that are left of the pattern, starting in dir.
func (c spellingCheck) follow(dir string, components []string) error {
	if len(components) == 0 || components[0] == "" {
		return nil
	}
	spelling, ok := c.folders.Spelling(dir)
	if !ok {
		return nil
	}
	next, rest := components[0], components[1:]
	if next == "**" {
		return c.followAnywhere(dir, rest)
	}
	name, literal := glob.Literal(next)
	// A folder that is exact for now stays so, unless the sandbox can change it or what it holds.
	if spelling == Foldable && (c.at(dir).rights|c.at(path.Join(dir, name)).rights)&mayWrite == 0 {
		spelling = Exact
	}
	if spelling != Exact && constrainsName(components) && c.givenBeneath(dir) {
		return c.refuse(dir, spelling)
	}
	if len(rest) == 0 {
		return nil
	}
	entries := []string{path.Join(dir, name)}
	if !literal {
		entries = glob.Matches(path.Join(glob.Escape(dir), next))
	}
	for _, entry := range entries {
		if err := c.follow(entry, rest); err != nil {
			return err
		}
	}
	return nil
}

// followAnywhere checks what comes after a **, which can be looked up in any folder beneath dir.
func (c spellingCheck) followAnywhere(dir string, components []string) error {
	if !constrainsName(components) {
		return nil
	}
	for _, top := range append([]string{dir}, c.folders.Mounts(dir)...) {
		if top != dir && !c.givenBeneath(top) {
			continue // unexamined, since it may be a mount that hangs
		}
		spelling, ok := c.folders.Spelling(top)
		if ok && spelling != Exact && c.givenBeneath(top) {
			return c.refuse(top, spelling)
		}
	}
	return nil
}

// constrainsName reports whether components ask for anything of a name.
func constrainsName(components []string) bool {
	return strings.Trim(strings.Join(components, ""), "*") != ""
}

// givenBeneath reports whether any name beneath dir has a right that the restriction takes away.
func (c spellingCheck) givenBeneath(dir string) bool {
	s := c.at(dir).state
	for below := range c.paths.Beneath(s, s) {
		if c.paths.Label(below).rights&c.takes != 0 {
			return true
		}
	}
	return false
}

func (c spellingCheck) refuse(dir string, spelling Spelling) error {
	fix := "work on another file system"
	if !c.fixed(c.rule) && c.rule.Kind.section() == "files" {
		fix += ", or give the rule up with files.except"
	}
	var why string
	switch spelling {
	case Loose:
		why = fmt.Sprintf("%s ignores case", dir)
	case Foldable:
		why = fmt.Sprintf("folders in %s can be made to ignore case (its file system has the casefold feature)", dir)
	default:
		why = fmt.Sprintf("%s may ignore case (it is empty, or cannot be listed)", dir)
		fix = "put a file there, unmount it if it does not answer, " + fix
	}
	return c.errorAt(c.rule, "%s cannot hold: %s, and another spelling would pass the rule; %s", c.rule.Name, why, fix)
}
