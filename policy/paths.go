package policy

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"sync"

	"github.com/agentd/agentd/internal/match/automaton"
	"github.com/agentd/agentd/internal/match/glob"
)

type rights uint8

const (
	mayRead rights = 1 << iota
	mayWrite
	mayDelete
	mayConnect
	mayChange = mayWrite | mayDelete
)

// right returns what an operation on a file needs.
func (op Op) right() rights {
	switch op {
	case Write:
		return mayWrite
	case Delete:
		return mayDelete
	case Connect:
		return mayConnect
	}
	return mayRead
}

// pathKinds says what each kind of path rule gives or takes.
var pathKinds = map[Kind]struct{ gives, takes rights }{
	FilesRead:           {gives: mayRead},
	FilesWrite:          {gives: mayRead | mayChange},
	FilesScratch:        {gives: mayRead | mayChange},
	FilesCache:          {gives: mayRead | mayChange},
	FilesSetting:        {gives: mayRead},
	SocketsAllow:        {gives: mayConnect},
	FilesNoDelete:       {takes: mayDelete},
	FilesAsk:            {takes: mayChange},
	FilesProtect:        {takes: mayChange},
	FilesDeny:           {takes: mayRead | mayChange | mayConnect},
	SocketsDeny:         {takes: mayConnect},
	filesReal:           {},
	FilesExcept:         {},
	FilesOlder:          {},
	filesGuarded:        {takes: mayChange},
	filesState:          {takes: mayChange},
	filesData:           {},
	gitZone:             {},
	autoloadedZone:      {},
	workspaceTop:        {},
	gitFolder:           {},
	filesDrafted:        {},
	FilesApproved:       {},
	FilesApprovedDelete: {},
}

// pathClass groups the path rules that behave alike.
type pathClass struct {
	kind   Kind
	source int  // which matters to exceptions, and so not to allowances
	anchor bool // it matches the folders above a restriction; see pathLabel
	exact  bool
	// These are as in [Rule].
	public, shared bool
	// own says that the user makes the path writable by it, and that the policy guards files.
	own bool
	// needs is who can lift a restriction, or who gave an approval.
	needs approver
	// depth is set for covers and real paths; see [Rules.depth].
	depth int
}

// pathLabel is what holds for one path. It names classes of rule, or noClass; the automaton finds
// the rule of a class from the path.
type pathLabel struct {
	rights rights
	// asked is the rights that an approval would add, and askedOfRoot those of them that need root's.
	asked, askedOfRoot rights
	// by is what gives or takes each right, in the order of their bits.
	by [4]int32
	// anchor is a restriction further down whose pattern names this folder. Were the folder moved,
	// or a symlink put in its place, the restricted name would come to mean another file.
	anchor int32
	// covered and drafted say that the rights hold only on the view's own mounts.
	covered, drafted bool
	// onlyPublic says that only public allowances give the right to read.
	onlyPublic bool
	guarding
}

func (l pathLabel) anchored() bool { return l.anchor != noClass }

// isPath reports whether a rule's pattern is a path, and not an abstract socket's or a command's bare name.
func isPath(rule Rule) bool {
	switch rule.Kind {
	case SocketsAllow, SocketsDeny:
		return !strings.HasPrefix(rule.Pattern, "@")
	case CommandsAllow, CommandsDeny, CommandsAsk, CommandsApproved:
		return strings.Contains(rule.Pattern, "/") || strings.IndexAny(rule.Pattern, "~$") == 0
	}
	_, ok := pathKinds[rule.Kind]
	return ok
}

// pathRule is a rule as the automaton sees it.
type pathRule struct {
	// anchor is the class of the folders above it, or noClass.
	id, class, anchor int32
	pattern           string
}

func (p *Policy) pathRules() (list []pathRule, classes []pathClass) {
	classOf := func(c pathClass) int32 {
		if !slices.Contains(classes, c) {
			classes = append(classes, c)
		}
		return int32(slices.Index(classes, c))
	}
	covers, guards := folderCovers(p.List), p.HasGuards()
	for i, rule := range p.List {
		effect, ok := pathKinds[rule.Kind]
		if !ok || !isPath(rule) || p.isMoot(rule, covers) {
			continue
		}
		class := pathClass{kind: rule.Kind, exact: rule.Exact, needs: p.approverOf(rule), depth: p.depth(rule)}
		class.public, class.shared = rule.Public, rule.Shared
		class.own = guards && p.makesWritable(rule)
		if effect.gives == 0 {
			class.source = rule.Source
		}
		r := pathRule{int32(i), classOf(class), noClass, rule.pathPattern()}
		if effect.takes&mayDelete != 0 || rule.Kind == gitFolder {
			class.anchor, class.own = true, false
			class.exact = false
			r.anchor = classOf(class)
		}
		list = append(list, r)
	}
	return list, classes
}

// compilePaths sets p.paths, unless p has the automaton for these very rules already.
func (p *Policy) compilePaths() (err error) {
	p.names = sync.OnceValue(p.indexNames)
	list, classes := p.pathRules()
	shadows := p.shadowTable(classes)
	inputs := fmt.Append(nil, classes, shadows)
	for _, r := range list {
		for _, n := range [...]int32{r.id, r.class, r.anchor, int32(len(r.pattern))} {
			inputs = binary.AppendVarint(inputs, int64(n))
		}
		inputs = append(inputs, r.pattern...)
	}
	key := sha256.Sum256(inputs)
	if p.paths == nil || p.pathsKey != key {
		p.compiledPaths = compiledPaths{recentPaths.get(key), key}
	}
	if p.paths != nil {
		return nil
	}
	p.paths, err = p.buildPaths(list, classes, shadows)
	if err == nil && p.paths.Len() <= maxKeptStates {
		recentPaths.put(key, p.paths)
	}
	return err
}

// buildPaths looks at r only to word an error, so its other arguments decide the result.
func (r *Rules) buildPaths(list []pathRule, classes []pathClass, shadows [][]bool) (*automaton.DFA[pathLabel], error) {
	var patterns []automaton.Pattern
	for _, rule := range list {
		tokens, ancestors, err := glob.Tokens(rule.pattern)
		if err != nil {
			return nil, r.errorAt(r.List[rule.id], "%v", err)
		}
		patterns = append(patterns, automaton.Pattern{
			Tokens: glob.Shortest(tokens), ID: rule.id, Class: rule.class, Sticky: !classes[rule.class].exact,
		})
		if rule.anchor != noClass {
			for _, n := range ancestors {
				patterns = append(patterns, automaton.Pattern{Tokens: tokens[:n], ID: rule.id, Class: rule.anchor})
			}
		}
	}
	return build(r, patterns, automaton.Options[pathLabel]{
		Shadows: func(a, b int32) bool { return shadows[a][b] },
		Label:   func(matched []int32) pathLabel { return labelPath(classes, matched) },
	})
}

// shadowTable works out which classes stop mattering once another has matched.
func (p *Policy) shadowTable(classes []pathClass) [][]bool {
	liftedBy := make([]big.Int, len(classes)) // for each class, the set of exceptions that lift it
	for i, c := range classes {
		for j, e := range classes {
			excepted := e.kind == FilesExcept && c.isLiftable() && p.governs(e.source, c.source)
			if excepted || e.kind == filesData && c.kind == filesState || p.liftsForCopy(e, c) {
				liftedBy[i].SetBit(&liftedBy[i], j, 1)
			}
		}
	}
	var alone big.Int
	shadows := func(i, j int) bool {
		a, b := classes[i], classes[j]
		ka, kb := pathKinds[a.kind], pathKinds[b.kind]
		switch {
		case a.kind.isMark() || b.kind.isMark() || a.kind == filesData || b.kind == filesData:
			return i == j || liftedBy[j].Bit(i) == 1
		case a.kind == filesGuarded && b.kind != filesGuarded, b.own && !a.own && kb.gives != 0:
			return false
		case a.kind == FilesOlder:
			return b.kind == FilesOlder || b.shared
		case b.kind == FilesOlder:
			return a.kind == FilesWrite && !a.shared
		case a.kind == FilesSetting:
			return i == j || liftedBy[j].Bit(i) == 1
		case a.kind.approves() || b.kind.approves() || b.depth > 0 || a.depth > 0:
			return i == j
		case a.shared && !b.shared, a.public && !b.public: // such an allowance may not hold
			return false
		case a.kind == FilesExcept || b.kind == FilesExcept:
			return i == j || liftedBy[j].Bit(i) == 1
		case a.anchor && !b.anchor:
			return false
		case kb.gives != 0:
			return ka.gives&kb.gives == kb.gives
		}
		// A restriction stands in for another only if no exception or approval can lift it alone.
		return ka.takes&kb.takes == kb.takes && (a.needs == nobody || a.kind == b.kind && a.needs == b.needs) &&
			alone.AndNot(&liftedBy[i], &liftedBy[j]).Sign() == 0
	}
	table := make([][]bool, len(classes))
	for i := range classes {
		for j := range classes {
			table[i] = append(table[i], shadows(i, j))
		}
	}
	return table
}

// isLiftable reports whether an exception can lift the class.
func (c pathClass) isLiftable() bool {
	return pathKinds[c.kind].takes&mayDelete != 0 || c.kind == gitZone || c.kind == autoloadedZone || c.anchor
}

// approvals says who has approved changing a path, and who deleting it.
type approvals struct{ write, remove approver }

func labelPath(classes []pathClass, matched []int32) pathLabel {
	matched, covered := innermostCover(classes, matched)
	var has approvals
	waits := false
	for _, c := range matched {
		switch class := classes[c]; class.kind {
		case FilesApproved:
			has.write = max(has.write, class.needs)
		case FilesApprovedDelete:
			has.remove = max(has.remove, class.needs)
		default:
			waits = waits || class.needs != nobody
		}
	}
	l := labelWith(classes, matched, has)
	l.covered = covered
	l.drafted = slices.ContainsFunc(matched, func(c int32) bool { return classes[c].kind == filesDrafted })
	l.guarding = labelGuards(classes, matched, has, l)
	if waits {
		with := func(who approver) rights {
			return labelWith(classes, matched, approvals{max(has.write, who), max(has.remove, who)}).rights
		}
		l.asked = with(root) &^ l.rights
		l.askedOfRoot = l.asked &^ with(owner)
	}
	return l
}

// lifted returns the rights that approvals have won back from a class.
func (has approvals) lifted(c pathClass) rights {
	switch {
	case c.needs == nobody:
		return 0
	case c.kind == FilesAsk && has.write >= c.needs:
		return mayChange
	case has.remove >= c.needs:
		return mayDelete
	}
	return 0
}

// firmness orders the restrictions, so that a refusal names the one that is hardest to lift.
func (c pathClass) firmness() int {
	switch {
	case c.kind == filesGuarded:
		return -1
	case c.needs == nobody:
		return 3
	case c.needs == root:
		return 2
	case c.kind == FilesNoDelete:
		return 1
	}
	return 0
}

func labelWith(classes []pathClass, matched []int32, has approvals) pathLabel {
	l := pathLabel{by: [4]int32{noClass, noClass, noClass, noClass}, anchor: noClass}
	givesReading := func(c int32) bool { return pathKinds[classes[c].kind].gives&mayRead != 0 }
	readable := slices.ContainsFunc(matched, givesReading)
	var taken rights
	for _, c := range matched {
		class := classes[c]
		if class.anchor {
			l.anchor = c
			continue
		}
		effect, lifted := pathKinds[class.kind], has.lifted(class)
		effect.takes &^= lifted
		// Once approved, a user's files.ask allows the change by itself. The baseline's never allows anything.
		if class.kind == FilesAsk && class.needs == owner && readable {
			effect.gives = lifted
		}
		for bit := range l.by {
			right := rights(1) << bit
			if effect.takes&right != 0 && (taken&right == 0 || class.firmness() > classes[l.by[bit]].firmness()) ||
				effect.gives&right != 0 && l.by[bit] == noClass {
				l.by[bit] = c
			}
		}
		l.rights |= effect.gives
		taken |= effect.takes
	}
	l.rights &^= taken
	readsAny := func(c int32) bool { return givesReading(c) && !classes[c].public }
	l.onlyPublic = l.rights&mayRead != 0 && !slices.ContainsFunc(matched, readsAny)
	if i := slices.IndexFunc(matched, func(c int32) bool { return classes[c].kind == FilesOlder }); i >= 0 {
		l.blame(matched[i])
	}
	return l
}

// blame has a class explain the refusals to read and to change that nothing else does.
func (l *pathLabel) blame(class int32) {
	for bit, by := range l.by {
		if by == noClass && rights(1)<<bit != mayConnect {
			l.by[bit] = class
		}
	}
}
