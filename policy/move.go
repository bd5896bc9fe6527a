package policy

import (
	"io/fs"
	"path"
)

// Move is the verdict on giving a file another name.
type Move struct {
	Decision
	// AtSource says that the refusal concerns the old name.
	AtSource bool
	// CopyInstead says that a copy, which is judged file by file, may succeed where this cannot.
	CopyInstead bool
}

func because(rule *Rule, reason string) Decision {
	if rule == nil {
		return Decision{false, implicit(FilesWrite, reason)}
	}
	copied := *rule
	copied.Reason, copied.Quiet = reason, false
	return Decision{false, &copied}
}

// Create judges making a new name of the given type.
func (p *Policy) Create(name string, typ fs.FileMode) Decision {
	l := p.at(name)
	d := l.decide(mayWrite)
	switch {
	case !d.Allowed || typ != fs.ModeSymlink:
		return d
	case l.anchor != nil:
		return because(l.anchor, "A symlink here would redirect a path that this rule restricts.")
	case p.at(path.Dir(name)).rights&mayWrite == 0:
		// An allowance follows a link that lies outside the writable folders, at the next start.
		return because(d.Rule, "A symlink here would redirect this rule itself; only what lies beneath it may be a link.")
	}
	return d
}

// Remove judges taking away a name of the given type, by deleting it or renaming over it.
func (p *Policy) Remove(name string, typ fs.FileMode) Decision {
	l := p.at(name)
	d := l.decide(mayDelete)
	if d.Allowed && typ == fs.ModeSymlink && l.anchor != nil {
		return because(l.anchor, "This symlink leads to a path that this rule restricts.")
	}
	return d
}

// Rename judges moving a file of the given type to a name that is free, or whose removal was
// judged apart. A rename never gains a right, and neither plants nor carries off a restricted name.
func (p *Policy) Rename(from, to string, typ fs.FileMode) Move {
	if d := p.Remove(from, typ); !d.Allowed {
		return Move{Decision: d, AtSource: true}
	}
	if typ != fs.ModeDir {
		return p.Link(from, to, typ)
	}
	allowed := p.Create(to, typ)
	if !allowed.Allowed {
		return Move{Decision: allowed}
	}
	a, b := walk(p.paths, from), walk(p.paths, to)
	if rule := p.paths.Label(a).anchor; rule != nil {
		return Move{Decision: because(rule, "Moving this folder would carry off a path that this rule restricts."), AtSource: true}
	}
	if rule := p.paths.Label(b).anchor; rule != nil {
		return Move{Decision: because(rule, "Moving a folder here could plant a path that this rule restricts.")}
	}
	if a == b {
		return Move{Decision: allowed}
	}
	for was, is := range p.paths.Beneath(a, b) {
		same := was.rights == is.rights && (was.anchor == nil) == (is.anchor == nil)
		tighter := is.rights&^was.rights == 0 && was.rights&mayDelete != 0 && is.rights&mayWrite != 0 && was.anchor == nil && is.anchor == nil
		if !same && !tighter {
			const reason = "The rules differ between the two places, so the folder has to be copied, file by file."
			return Move{Decision: because(difference(was, is), reason), CopyInstead: true}
		}
	}
	return Move{Decision: allowed}
}

// Link judges giving a file of the given type, not a folder, a second name.
func (p *Policy) Link(from, to string, typ fs.FileMode) Move {
	allowed := p.Create(to, typ)
	if !allowed.Allowed {
		return Move{Decision: allowed}
	}
	was := p.at(from)
	gained := p.at(to).rights &^ was.rights
	if typ != fs.ModeSocket {
		gained &^= mayConnect
	}
	if gained == 0 {
		return Move{Decision: allowed}
	}
	return Move{Decision: was.decide(gained & -gained), AtSource: true, CopyInstead: gained&(mayRead|mayConnect) == 0}
}

// difference returns a rule that makes two paths differ.
func difference(a, b pathLabel) *Rule {
	for bit := range a.by {
		if right := rights(1) << bit; (a.rights^b.rights)&right != 0 {
			if a.rights&right == 0 {
				return a.by[bit]
			}
			return b.by[bit]
		}
	}
	if a.anchor != nil {
		return a.anchor
	}
	return b.anchor
}
