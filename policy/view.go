package policy

import (
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
)

// ViewMode says whether a sandbox has a view of its own. It is empty for one that was started before there were views.
type ViewMode string

// The values of the view key.
const (
	ViewOwn    ViewMode = "own"
	ViewShared ViewMode = "shared"
)

// View is how the files of a sandbox differ from the host's.
type View struct {
	// Covers and Real are sorted, so a folder comes before what lies in it.
	Covers []Cover
	Real   []Real
	// Drafted are the folders that an overlay takes the place of.
	Drafted []string
}

// Real is a pattern inside a scratch or cache folder at which the host's own files are put.
type Real struct {
	Pattern string
	// Writable says that an allowance lets it be changed.
	Writable bool
}

// Cover is a scratch folder, a cache or a copy of a setting, which takes the place of what the host has at Path. Its
// rights hold for that copy alone, and never for the host's files.
type Cover struct {
	Kind Kind
	Path string
	// Shows has the patterns, Path itself or beneath it, at which what the real folder holds shows through.
	Shows []string
}

// Covers reports whether a bound rule of this kind stands for a [Cover].
func (k Kind) Covers() bool { return k.coversFolder() || k == FilesSetting }

func (k Kind) coversFolder() bool { return k == FilesScratch || k == FilesCache }

func folderCovers(list []Rule) (covers []Rule) {
	for _, rule := range list {
		if rule.Kind.coversFolder() {
			covers = append(covers, rule)
		}
	}
	return covers
}

// View is for bound rules. It is empty if the sandbox has no view.
func (r *Rules) View() (v View) {
	for _, rule := range r.List {
		name, _ := glob.Literal(rule.Pattern)
		switch {
		case rule.Kind == filesDrafted:
			v.Drafted = append(v.Drafted, name)
		case rule.Real:
			v.Real = append(v.Real, Real{rule.Pattern, r.lists(FilesWrite, rule.Pattern)})
		case rule.Kind.Covers():
			v.Covers = append(v.Covers, Cover{Kind: rule.Kind, Path: name, Shows: shownIn(rule, r.List)})
		}
	}
	slices.SortFunc(v.Real, func(a, b Real) int { return strings.Compare(a.Pattern, b.Pattern) })
	v.Real = slices.Compact(v.Real)
	slices.SortStableFunc(v.Covers, func(a, b Cover) int { return strings.Compare(a.Path, b.Path) })
	v.Covers = slices.CompactFunc(v.Covers, func(a, b Cover) bool { return a.Path == b.Path })
	return v
}

// View is [Rules.View], worked out once. Its slices are shared.
func (p *Policy) View() View { return p.view() }

// shownIn returns what of the real folder the allowances let show through a cover.
func shownIn(cover Rule, list []Rule) (shown []string) {
	if cover.Kind == FilesSetting {
		return nil
	}
	for _, rule := range list {
		switch {
		case !rule.Kind.opens() || rule.Real && rule.Pattern != cover.Pattern && inside(rule, cover):
		case inside(cover, rule):
			return []string{cover.Pattern}
		case inside(rule, cover):
			shown = append(shown, rule.Pattern)
		}
	}
	slices.Sort(shown)
	return slices.Compact(shown)
}

// opens reports whether a rule of this kind lets the host's own files be read.
func (k Kind) opens() bool { return k == FilesRead || k == FilesWrite }

// inside reports whether a's pattern is b's, or goes on from it.
func inside(a, b Rule) bool { return glob.Within(a.Pattern, b.Pattern) }

// innermost returns the deepest of covers that a rule lies beneath.
func innermost(covers []Rule, rule Rule) (found Rule, ok bool) {
	for _, cover := range covers {
		if inside(rule, cover) && rule.Pattern != cover.Pattern && len(cover.Pattern) > len(found.Pattern) {
			found, ok = cover, true
		}
	}
	return found, ok
}

// isMoot reports whether a profile's restriction concerns only files that one of covers keeps out of the view, such as
// a store's credentials. Were it compiled, every read would have to pass through the broker.
func (r *Rules) isMoot(rule Rule, covers []Rule) bool {
	if !r.Sources[rule.Source].isProfile() || pathKinds[rule.Kind].takes&mayChange == 0 {
		return false
	}
	if _, covered := innermost(covers, rule); !covered {
		return false
	}
	return !slices.ContainsFunc(r.List, func(other Rule) bool {
		shows := other.Kind.opens() && !r.Sources[other.Source].Live // a grant above a cover does not reach into it
		return (shows || other.Real) && mayOverlap(rule.Pattern, other.Pattern)
	})
}

// mayOverlap reports whether two patterns could name the same file, or one a folder above the other's.
func mayOverlap(a, b string) bool {
	if aName, plain := glob.Literal(a); plain { // as most are
		if bName, plain := glob.Literal(b); plain {
			return glob.Within(aName, bName) || glob.Within(bName, aName)
		}
	}
	as, bs := glob.Components(a), glob.Components(b)
	for i := range min(len(as), len(bs)) {
		aName, aPlain := glob.Literal(as[i])
		bName, bPlain := glob.Literal(bs[i])
		switch {
		case as[i] == "**" || bs[i] == "**":
			return true
		case aPlain && !glob.MatchName(bs[i], aName), bPlain && !glob.MatchName(as[i], bName):
			return false
		}
	}
	return true
}

// depth counts the covers at or above a rule, where that tells which of a cover and a real path is the inner one.
func (r *Rules) depth(rule Rule) (depth int) {
	if !rule.Real && !rule.Kind.Covers() {
		return 0
	}
	for _, cover := range r.List {
		if cover.Kind.Covers() && inside(rule, cover) {
			depth++
		}
	}
	return depth
}

// innermostCover returns the matched classes without the covers that lie outside another or a real path, and whether
// one is left.
func innermostCover(classes []pathClass, matched []int32) (left []int32, covered bool) {
	var cover, realPath int
	for _, c := range matched {
		if classes[c].kind.Covers() {
			cover = max(cover, classes[c].depth)
		} else {
			realPath = max(realPath, classes[c].depth)
		}
	}
	covered = cover > realPath
	// A setting leaves its cache writable throughout, which is quicker. Its own mount is read-only.
	isSetting := func(c int32) bool { return classes[c].kind == FilesSetting }
	if cover-1 > realPath && slices.ContainsFunc(matched, isSetting) {
		cover--
	}
	outer := func(c int32) bool { return classes[c].kind.Covers() && (!covered || classes[c].depth < cover) }
	return slices.DeleteFunc(slices.Clone(matched), outer), covered
}

// Covered reports whether a resolved path lies in a [Cover], and not at a real path inside that.
func (p *Policy) Covered(path string) bool { return p.at(path).covered }

// Shows reports whether what the host has at a covered path can be seen through its cover.
func (p *Policy) Shows(path string) bool {
	holds := func(dir string) bool { return glob.Within(path, dir) }
	leadsTo := func(pattern string) bool { return slices.ContainsFunc(glob.Matches(pattern), holds) }
	for _, cover := range slices.Backward(p.View().Covers) {
		if holds(cover.Path) {
			return slices.ContainsFunc(cover.Shows, leadsTo)
		}
	}
	return false
}
