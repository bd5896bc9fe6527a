package policy

import (
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/automaton"
)

type rights uint8

const (
	mayRead rights = 1 << iota
	mayWrite
	mayDelete
	mayConnect
	mayChange = mayWrite | mayDelete
)

// pathKinds says what each kind of path rule gives or takes.
var pathKinds = map[Kind]struct{ gives, takes rights }{
	FilesRead:     {gives: mayRead},
	FilesWrite:    {gives: mayRead | mayChange},
	socketsAllow:  {gives: mayConnect},
	filesNoDelete: {takes: mayDelete},
	filesProtect:  {takes: mayChange},
	filesDeny:     {takes: mayRead | mayChange | mayConnect},
	socketsDeny:   {takes: mayConnect},
	filesExcept:   {},
}

// pathLabel is what holds for one path.
type pathLabel struct {
	rights rights
	// by names the rule that gives or takes each right, in the order of their bits.
	by [4]*Rule
	// anchor is a restriction further down whose pattern names this folder. Were the folder moved,
	// or a symlink put in its place, the restricted name would come to mean another file.
	anchor *Rule
}

var unlisted = [4]*Rule{
	implicit(FilesRead, "No rule allows reading this path."),
	implicit(FilesWrite, "No rule allows changing this path."),
	implicit(FilesWrite, "No rule allows deleting this path."),
	implicit(socketsAllow, "No rule allows this Unix socket, and the sandbox did not make it."),
}

var anonymous = func() pathLabel {
	own := implicit(FilesWrite, "The file has no path.")
	return pathLabel{rights: mayRead | mayChange, by: [4]*Rule{own, own, own}}
}()

func (l pathLabel) decide(right rights) Decision {
	bit := slices.Index([]rights{mayRead, mayWrite, mayDelete, mayConnect}, right)
	if l.by[bit] == nil {
		return Decision{false, unlisted[bit]}
	}
	return Decision{l.rights&right != 0, l.by[bit]}
}

// pathClass groups the path rules that behave alike.
type pathClass struct {
	kind   Kind
	source int
	anchor bool
}

// isPath reports whether a rule's pattern is a path, and not an abstract socket's or a command's
// bare name.
func isPath(rule Rule) bool {
	switch rule.Kind {
	case socketsAllow, socketsDeny:
		return !strings.HasPrefix(rule.Pattern, "@")
	case commandsAllow, commandsDeny:
		return strings.Contains(rule.Pattern, "/") || strings.ContainsAny(rule.Pattern[:1], "~$")
	}
	_, ok := pathKinds[rule.Kind]
	return ok
}

func (p *Policy) compilePaths() error {
	var patterns []automaton.Pattern
	var classes []pathClass
	classOf := func(c pathClass) int32 {
		if !slices.Contains(classes, c) {
			classes = append(classes, c)
		}
		return int32(slices.Index(classes, c))
	}
	anchors := int32(len(p.List)) // added to a rule's ID for the folders above it
	for i, rule := range p.List {
		effect, ok := pathKinds[rule.Kind]
		if !ok || !isPath(rule) {
			continue
		}
		tokens, ancestors, err := pathTokens(rule.Pattern)
		if err != nil {
			return p.errorAt(rule, "%v", err)
		}
		class := pathClass{kind: rule.Kind, source: rule.Source}
		patterns = append(patterns, automaton.Pattern{Tokens: tokens, ID: int32(i), Class: classOf(class), Sticky: true})
		if class.anchor = true; effect.takes&mayDelete != 0 {
			for _, n := range ancestors {
				patterns = append(patterns, automaton.Pattern{Tokens: tokens[:n], ID: anchors + int32(i), Class: classOf(class)})
			}
		}
	}
	shadows := p.shadowTable(classes)
	var err error
	p.paths, err = build(p.Rules, patterns, automaton.Options[pathLabel]{
		Shadows: func(a, b int32) bool { return shadows[a][b] },
		Label:   p.pathLabel,
	})
	return err
}

// shadowTable works out which classes stop mattering once another has matched.
func (p *Policy) shadowTable(classes []pathClass) [][]bool {
	lifts := func(e, c pathClass) bool {
		return e.kind == filesExcept && pathKinds[c.kind].takes&mayDelete != 0 && p.governs(e.source, c.source)
	}
	shadows := func(a, b pathClass) bool {
		ka, kb := pathKinds[a.kind], pathKinds[b.kind]
		switch {
		case a.kind == filesExcept || b.kind == filesExcept:
			return a == b || lifts(a, b)
		case a.anchor && !b.anchor:
			return false
		case kb.gives != 0:
			return ka.gives&kb.gives == kb.gives
		}
		// A restriction stands in for another only if no exception can lift it alone.
		return ka.takes&kb.takes == kb.takes &&
			!slices.ContainsFunc(classes, func(e pathClass) bool { return lifts(e, a) && !lifts(e, b) })
	}
	table := make([][]bool, len(classes))
	for i, a := range classes {
		for _, b := range classes {
			table[i] = append(table[i], shadows(a, b))
		}
	}
	return table
}

func (p *Policy) pathLabel(ids []int32) pathLabel {
	var l pathLabel
	var taken rights
	for _, id := range ids {
		if int(id) >= len(p.List) {
			l.anchor = &p.List[int(id)-len(p.List)]
			continue
		}
		rule := &p.List[id]
		effect := pathKinds[rule.Kind]
		for bit := range l.by {
			if right := rights(1) << bit; effect.takes&^taken&right != 0 || effect.gives&right != 0 && l.by[bit] == nil {
				l.by[bit] = rule
			}
		}
		l.rights, taken = l.rights|effect.gives, taken|effect.takes
	}
	l.rights &^= taken
	return l
}

func (p *Policy) at(path string) pathLabel { return p.paths.Label(walk(p.paths, path)) }

// File judges an operation on a resolved path: one that is absolute and holds no symlink, "." or
// "..". Connect is to a Unix socket. Write covers creating and metadata; Delete covers truncating.
// The empty path stands for a file that has none, such as a pipe or a memfd.
func (p *Policy) File(op Op, path string) Decision {
	l := anonymous
	if path != "" {
		l = p.at(path)
	}
	switch op {
	case Read:
		return l.decide(mayRead)
	case Write:
		return l.decide(mayWrite)
	case Delete:
		return l.decide(mayDelete)
	case Connect:
		return l.decide(mayConnect)
	}
	if d := l.decide(mayRead); !d.Allowed {
		return d
	}
	return p.command(path, l.decide(mayRead))
}

// Throughout reports whether op, Read or Write, is allowed on path and on everything that could
// ever lie beneath it.
func (p *Policy) Throughout(op Op, path string) bool {
	need, s := mayRead, walk(p.paths, path)
	if op == Write {
		need |= mayChange
	}
	for l := range p.paths.Beneath(s, s) {
		if l.rights&need != need {
			return false
		}
	}
	return true
}

// Restricts reports whether any rule takes op, Delete or Exec, away from a file that can otherwise
// be written or read, or whether any gives op, Connect. Enforcers need not watch for what none does.
func (p *Policy) Restricts(op Op) bool {
	switch op {
	case Delete:
		return p.has(filesNoDelete)
	case Exec:
		return p.has(commandsAllow, commandsDeny)
	}
	return p.has(socketsAllow)
}

func (p *Policy) compileAbstract() (err error) {
	p.abstract, err = p.compileList(socketsDeny, func(r *Rule) (string, bool, bool) {
		return r.Pattern, false, (r.Kind == socketsAllow || r.Kind == socketsDeny) && !isPath(*r)
	})
	return err
}

// AbstractSocket judges a connection to a socket in the abstract namespace, named as in "@bus".
func (p *Policy) AbstractSocket(name string) Decision {
	return p.abstract.Label(walk(p.abstract, name)).decide(unlisted[3])
}
