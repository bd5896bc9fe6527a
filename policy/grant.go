package policy

import (
	"fmt"
	"slices"
	"time"

	"github.com/agentd/agentd/internal/match/glob"
)

// The values of the grants key, which say how far a running sandbox may be widened.
const (
	GrantsNone = "none"
	GrantsAuto = "auto"
	GrantsAll  = "all"
)

// grantModes has the most careful first.
var grantModes = []string{GrantsNone, GrantsAuto, GrantsAll}

// Grants returns the value that holds. A file's own beats those that it inherits, and of the rest the most
// careful does.
func (r *Rules) Grants() string {
	settings := r.where(func(rule Rule) bool { return rule.Kind == grantsKey })
	holding := settings.where(func(s Rule) bool {
		beats := func(other Rule) bool { return other.Source != s.Source && r.governs(other.Source, s.Source) }
		return !slices.ContainsFunc(settings.List, beats)
	})
	for _, mode := range grantModes {
		if holding.lists(grantsKey, mode) {
			return mode
		}
	}
	return GrantsAuto
}

// Grant is what a person adds to a running sandbox. Its entries are written as in a policy.
type Grant struct {
	Read []string `json:"allow_read,omitempty"`
	// Write also lifts files.ask, and Delete lifts files.no_delete and, for deleting, files.ask.
	Write  []string `json:"allow_write,omitempty"`
	Delete []string `json:"allow_delete,omitempty"`
	Host   []string `json:"allow_host,omitempty"`
}

// Grant returns p with g added, for good if until is zero. It refuses an entry that would have no effect,
// as far as that can be told. Call it as you would [Rules.Bind].
func (p *Policy) Grant(g Grant, site Site, until time.Time) (*Policy, error) {
	const source = "grant"
	added := &Rules{Sources: []Source{{Name: source, Live: true}}}
	for _, flag := range []struct {
		name    string
		entries []string
		kinds   []Kind
	}{
		{"--allow-read", g.Read, []Kind{FilesRead}},
		{"--allow-write", g.Write, []Kind{FilesWrite, FilesApproved}},
		{"--allow-delete", g.Delete, []Kind{FilesApprovedDelete}},
		{"--allow-host", g.Host, []Kind{NetworkAllow}},
	} {
		for _, entry := range flag.entries {
			if err := checkEntry(flag.kinds[0], entry); err != nil {
				return nil, locate(err, flag.name, 0)
			}
			if _, _, named := variableIn(flag.kinds[0], entry); named {
				return nil, errorf(flag.name, 0, "a grant takes no variable; name the host that %s leads to", entry)
			}
			name := fmt.Sprintf("%s[%s %s]", source, flag.name, entry)
			for _, kind := range flag.kinds {
				added.List = append(added.List, Rule{Kind: kind, Pattern: entry, Name: name, Until: until})
			}
		}
	}
	switch {
	case len(added.List) == 0:
		return nil, errorf(source, 0, "it names nothing; "+
			"give --allow-read, --allow-write, --allow-delete or --allow-host")
	case added.NeedsPrivate() && site.Private == "":
		return nil, errorf(source, 0, "the sandbox started without a $PRIVATE folder; name another path")
	case len(p.List)+len(added.List) > maxBound:
		return nil, locate(errTooLong, source, 0)
	}
	bound, warnings, err := added.bind(site, nil, p)
	if err != nil {
		return nil, err
	}
	if len(warnings) > 0 {
		return nil, warnings[0]
	}
	next, err := Compile(p.with(bound))
	if err != nil {
		return nil, err
	}
	for _, rule := range bound.List {
		if d, known := next.effectOf(rule); known && !d.Allowed {
			why := "a grant lifts no such rule"
			if d.Rule.Role == RoleBaseline || d.Rule.Role == RoleGuard {
				why = "no grant or reload lifts that"
			} else if d.Unlisted() {
				why = "grant --allow-write as well"
			}
			return nil, errorf(source, 0, "%s would still be refused by %s; %s", rule.Pattern, d.Rule.Name, why)
		}
	}
	return next, nil
}

var grantedOps = map[Kind]Op{FilesRead: Read, FilesWrite: Write, FilesApprovedDelete: Delete}

// effectOf judges what a granted rule names, if that is one thing.
func (p *Policy) effectOf(rule Rule) (d Decision, known bool) {
	if rule.Kind == NetworkAllow {
		d, err := p.Target(rule.Pattern)
		return d, err == nil
	}
	op, judged := grantedOps[rule.Kind]
	name, plain := glob.Literal(rule.Pattern)
	if !judged || !plain {
		return d, false
	}
	return p.File(op, name), true
}

// Expiry returns when the first grant or approval ends, or zero if none does.
func (r *Rules) Expiry() (first time.Time) {
	for _, rule := range r.List {
		if !rule.Until.IsZero() && (first.IsZero() || rule.Until.Before(first)) {
			first = rule.Until
		}
	}
	return first
}

// At returns the rules without those that have ended by then, and the names of those.
func (r *Rules) At(then time.Time) (_ *Rules, ended []string) {
	holds := func(rule Rule) bool { return rule.Until.IsZero() || rule.Until.After(then) }
	for _, rule := range r.List {
		if !holds(rule) && !slices.Contains(ended, rule.Name) {
			ended = append(ended, rule.Name)
		}
	}
	if ended == nil {
		return r, nil
	}
	return r.filter(holds), ended
}
