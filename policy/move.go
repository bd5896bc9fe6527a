package policy

import (
	"cmp"
	"io/fs"
	"math/bits"
	"path"

	"github.com/agentd/agentd/internal/match/automaton"
)

// Move is the verdict on giving a file another name.
type Move struct {
	Decision
	// AtSource says that the refusal concerns the old name.
	AtSource bool
	// CopyInstead says that a copy, which is judged file by file, may succeed where this cannot.
	CopyInstead bool
}

// moveReasons explain the refusals that concern a new name, and not the rule's own path.
var moveReasons = map[Cause]string{
	CauseRedirectsPath: "A symlink here would redirect a path that this rule restricts.",
	CauseRedirectsRule: "A symlink here would redirect this rule itself; only what lies beneath it may be a link.",
	CauseLeadsToPath:   "This symlink leads to a path that this rule restricts.",
	CauseCarriesPath:   "Moving this folder would carry off a path that this rule restricts.",
	CausePlantsPath:    "Moving a folder here could plant a path that this rule restricts.",
}

const differs = "The rules differ between the two places, so the folder has to be copied, file by file."

func refuseMove(rule *Rule, cause Cause) Decision { return refuse(rule, cause, moveReasons[cause]) }

// refuse returns a refusal in the name of rule, if there is one, for another reason than the rule's own.
func refuse(rule *Rule, cause Cause, reason string) Decision {
	copied := *cmp.Or(rule, implicit(FilesWrite, ""))
	copied.Cause = cause
	copied.Reason = reason
	copied.Quiet = false
	return Decision{Rule: &copied}
}

// Create judges making a new name of the given type.
func (p *Policy) Create(name string, typ fs.FileMode) Decision {
	return p.judge(func(p *Policy) Decision {
		l := p.toChange(name)
		d := l.decide(mayWrite)
		switch {
		case !d.Allowed || typ != fs.ModeSymlink:
			return d
		case l.anchored():
			return refuseMove(l.rule(l.anchor), CauseRedirectsPath)
		case p.at(path.Dir(name)).judged&mayWrite == 0:
			// An allowance follows a link that lies outside the writable folders, at the next start.
			return refuseMove(d.Rule, CauseRedirectsRule)
		}
		return d
	})
}

// Remove judges taking away a name of the given type, by deleting it or renaming over it.
func (p *Policy) Remove(name string, typ fs.FileMode) Decision {
	return p.judge(func(p *Policy) Decision {
		l := p.toChange(name)
		d := l.decide(mayDelete)
		if d.Allowed && typ == fs.ModeSymlink && l.anchored() {
			return refuseMove(l.rule(l.anchor), CauseLeadsToPath)
		}
		return d
	})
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
	a, b := p.toChange(from), p.toChange(to)
	switch {
	case a.anchored():
		return Move{Decision: refuseMove(a.rule(a.anchor), CauseCarriesPath), AtSource: true}
	case b.anchored():
		return Move{Decision: refuseMove(b.rule(b.anchor), CausePlantsPath)}
	case a.found.exempt != b.found.exempt:
		by := a.rule(a.autoloaded)
		if by == nil {
			by = b.rule(b.autoloaded)
		}
		return Move{Decision: refuse(by, "", differs), CopyInstead: true}
	case a.state == b.state:
		return Move{Decision: allowed}
	}
	for x, y := range p.paths.Beneath(a.state, b.state) {
		was, is := p.paths.Label(x), p.paths.Label(y)
		if was.rights != is.rights || was.anchored() != is.anchored() || was.flags() != is.flags() {
			atSource, atTarget := a.stricterRule(x, is), b.stricterRule(y, was)
			return Move{Decision: refuse(cmp.Or(atSource, atTarget), "", differs), CopyInstead: true}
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
	was := p.toChange(from)
	gained := p.toChange(to).rights &^ was.rights
	if typ != fs.ModeSocket {
		gained &^= mayConnect
	}
	if gained == 0 {
		return Move{Decision: allowed}
	}
	firstGained := gained & -gained
	return Move{Decision: was.decide(firstGained), AtSource: true, CopyInstead: gained&(mayRead|mayConnect) == 0}
}

// stricterRule returns a rule, if one can be named, that leaves a state beneath s less free than other.
func (s pathState) stricterRule(beneath automaton.State, other pathLabel) *Rule {
	l := s.policy.paths.Label(beneath)
	class := l.anchor
	if missing := other.rights &^ l.rights; missing != 0 {
		class = l.by[bits.TrailingZeros8(uint8(missing))]
	}
	for c, id := range s.policy.paths.Matched(beneath) {
		if c == class {
			return s.policy.List[id].asWritten()
		}
	}
	return s.rule(class)
}
