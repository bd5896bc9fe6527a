package policy

import (
	"fmt"
	"os"
	"slices"

	"github.com/agentd/agentd/internal/match/glob"
)

// A running sandbox's scratch folders and caches stay as they were mounted. Only the real paths in them can change.

const coversStay = "a sandbox's scratch folders and caches, and what shows through them, are fixed at its start"

// CheckView refuses rules that would need other covers than p's. The warnings name the covers that a grant does not
// reach into. Call it as you would [Rules.Bind].
func (p *Policy) CheckView(next *Policy) (warnings []string, err error) {
	had, needs := p.writtenCovers(), next.writtenCovers()
	for _, cover := range slices.Concat(had, needs) {
		same := func(other Cover) bool { return other.Kind == cover.Kind && other.Path == cover.Path }
		i := slices.IndexFunc(needs, same)
		hidden := func(pattern string) bool { return !shows(needs[i], pattern) }
		if i < 0 || !slices.ContainsFunc(had, same) || slices.ContainsFunc(cover.Shows, hidden) {
			return nil, fmt.Errorf("%s, and this policy differs at %s; keep that as it was, and name folders inside "+
				"it, or start a new sandbox", coversStay, cover.Path)
		}
	}
	for _, rule := range next.List {
		if next.Sources[rule.Source].Builtin || p.lists(rule.Kind, rule.Pattern) {
			continue
		}
		if err := next.checkReal(rule); err != nil {
			return nil, err
		}
		warning, err := next.checkAbove(rule, had)
		if err != nil {
			return nil, err
		}
		if warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return warnings, nil
}

// writtenCovers returns the scratch folders and caches as they are without grants.
func (p *Policy) writtenCovers() []Cover {
	written := p.where(func(rule Rule) bool { return !p.Sources[rule.Source].Live })
	return slices.DeleteFunc(written.View().Covers, func(c Cover) bool { return !c.Kind.coversFolder() })
}

func shows(c Cover, pattern string) bool {
	return slices.ContainsFunc(c.Shows, func(shown string) bool { return glob.Within(pattern, shown) })
}

// checkAbove is for a new rule, which may be an allowance at or above covers.
func (p *Policy) checkAbove(rule Rule, covers []Cover) (warning string, err error) {
	var beneath []string
	for _, cover := range covers {
		pattern := glob.Escape(cover.Path)
		asks := rule.Kind == FilesWrite || rule.Kind == FilesRead && !shows(cover, pattern)
		switch {
		case !asks || !glob.Within(pattern, rule.Pattern):
		case pattern == rule.Pattern || !p.Sources[rule.Source].Live:
			return "", fmt.Errorf("%s needs the real %s, but %s; name a folder inside it, or start a new sandbox",
				rule.Name, cover.Path, coversStay)
		default:
			beneath = append(beneath, cover.Path)
		}
	}
	if len(beneath) == 0 {
		return "", nil
	}
	return fmt.Sprintf("the scratch folders and caches in %s, such as %s, stay the sandbox's own; "+
		"grant a folder inside one for the real files", rule.Pattern, beneath[0]), nil
}

// checkReal refuses a new real path that no mount can stand for: what the sandbox wrote there would be lost.
func (p *Policy) checkReal(rule Rule) error {
	name, plain := glob.Literal(rule.Pattern)
	inRealFolder := func(other Rule) bool {
		folder, _ := glob.Literal(other.Pattern)
		return other.Real && inside(rule, other) && isFolder(folder)
	}
	if !rule.Real || !plain && rule.Kind != FilesWrite || slices.ContainsFunc(p.List, inRealFolder) {
		return nil
	}
	if _, err := os.Lstat(name); plain && err == nil {
		return nil
	}
	return fmt.Errorf("%s lies in a scratch folder or a cache, where only a file or a folder that exists outside can "+
		"be added; make it first, or name a folder that holds it", rule.Pattern)
}

// WithoutRealReads returns the rules without the allowances for reading that are for real paths.
func (r *Rules) WithoutRealReads() *Rules {
	return r.where(func(rule Rule) bool { return !rule.Real || rule.Kind != FilesRead })
}
