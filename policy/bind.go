package policy

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxBound caps the rules after braces, places and symlinks have multiplied them.
const maxBound = 5 * maxRules

// Site is what a policy's paths are relative to.
type Site struct {
	Workspace string
	// Home is what ~ stands for. A restriction also covers AccountHome, the home folder in the
	// user database, so that setting HOME does not move it.
	Home, AccountHome string
	UID               uint32
	// Env holds the variables of [SiteVariables] that are set.
	Env map[string]string
	// Private is the sandbox's own folder, if [Rules.NeedsPrivate].
	Private string
	// Client is the agentctl program, which can always be executed.
	Client string
	// Internal lists the folders of agentd itself, which no sandbox may touch.
	Internal []string
}

// Bind returns the rules with each path made absolute and its symlinks resolved, and warnings for
// the user. It looks at the file system, so call it with the rights of the sandbox's user. Every
// error is an [*Error].
func (r *Rules) Bind(site Site) (*Rules, []string, error) {
	b := binder{site: site, links: linkCache{}}
	b.site.Workspace = b.links.resolve(site.Workspace)
	bound := *r
	bound.List, bound.SetEnv = nil, maps.Clone(r.SetEnv)
	for name, value := range bound.SetEnv {
		bound.SetEnv[name] = strings.ReplaceAll(value, placePrivate, site.Private)
	}
	var trails []trail
	for _, rule := range slices.Concat(r.List, r.siteRules(site)) {
		more, err := b.trails(rule)
		if trails = append(trails, more...); err == nil && len(trails) > maxBound {
			err = fmt.Errorf("the rules spell more than %d paths; use fewer braces", maxBound)
		}
		if err != nil {
			return nil, nil, r.errorAt(rule, "%v", err)
		}
	}
	untrusted, err := b.writable(r, trails)
	if err != nil {
		return nil, nil, err
	}
	var warnings []string
	for _, t := range trails {
		for i, step := range t.steps {
			if i > 0 && widens(t.rule.Kind) && untrusted(path.Dir(step.link)) {
				if !r.Sources[t.rule.Source].Builtin {
					warnings = append(warnings, r.errorAt(t.rule, "%s does not follow the symlink %s, which lies where a sandbox can write; "+
						"name its target to allow that", t.rule.Name, step.link).Error())
				}
				break
			}
			if !utf8.ValidString(step.pattern) {
				return nil, nil, r.errorAt(t.rule, "%s leads to %q, which is not UTF-8; rename that file", t.rule.Name, step.pattern)
			}
			bound.List = t.appendRule(bound.List, step)
		}
	}
	return &bound, warnings, nil
}

// widens reports whether rules of this kind give more, so that a planted link must not steer them.
func widens(kind Kind) bool {
	return pathKinds[kind].gives != 0 || kind == filesExcept || kind == commandsAllow
}

// siteRules keeps a sandbox from changing its own policy, and lets it run agentctl.
func (r *Rules) siteRules(site Site) (rules []Rule) {
	add := func(kind Kind, file, reason string) {
		rules = append(rules, Rule{
			Kind: kind, Pattern: Escape(file), Reason: reason, Source: len(r.Sources) - 1,
			Name: fmt.Sprintf("%s:%s[%s]", guardProfile, kind, file),
		})
	}
	for _, s := range r.Sources {
		if path.IsAbs(s.Name) && !strings.HasPrefix(s.Name, "/dev/") && !strings.HasPrefix(s.Name, "/proc/") {
			add(filesProtect, s.Name, "The sandbox's policy came from this file.")
		}
	}
	for _, dir := range site.Internal {
		add(filesDeny, dir, "This belongs to agentd itself.")
	}
	if site.Client != "" {
		add(FilesRead, site.Client, "")
		if r.has(commandsAllow) {
			add(commandsAllow, site.Client, "")
		}
	}
	return rules
}

// trail is one spelling of a rule and the spellings that its symlinks lead to, in turn.
type trail struct {
	rule  Rule
	steps []step
}

func (t trail) appendRule(list []Rule, s step) []Rule {
	if t.rule.Pattern = s.pattern; s.pattern == "" {
		return list
	}
	return append(list, t.rule)
}

type binder struct {
	site  Site
	links linkCache
	git   *gitPlaces
}

func (b *binder) trails(rule Rule) ([]trail, error) {
	_, pathKind := pathKinds[rule.Kind]
	command := rule.Kind == commandsAllow || rule.Kind == commandsDeny
	if !pathKind && !command {
		return []trail{{rule, []step{{pattern: rule.Pattern}}}}, nil
	}
	spellings, err := expandBraces(rule.Pattern)
	if err != nil {
		return nil, err
	}
	var trails []trail
	for _, spelling := range spellings {
		if !isPath(rule) {
			trails = append(trails, trail{rule, []step{{pattern: spelling}}})
			if command {
				trails = append(trails, b.commandLinks(rule, spelling)...)
			}
			continue
		}
		for _, pattern := range b.absolute(spelling, widens(rule.Kind)) {
			steps := b.links.follow(pattern)
			trails = append(trails, trail{rule, steps})
			if widens(rule.Kind) {
				continue
			}
			// A restriction also covers what the links among its matches point to.
			last := steps[len(steps)-1].pattern
			if _, plain := literal(last); !plain {
				for _, match := range Matches(last) {
					if more := b.links.follow(Escape(match)); len(more) > 1 {
						trails = append(trails, trail{rule, more})
					}
				}
			}
		}
	}
	return trails, nil
}

// commandLinks covers the file behind a bare name that is a symlink, as python3 is.
func (b *binder) commandLinks(rule Rule, name string) (trails []trail) {
	dirs := strings.Split(b.site.Env["PATH"]+":/usr/local/bin:/usr/local/sbin:/usr/bin:/usr/sbin:/bin:/sbin", ":")
	slices.Sort(dirs)
	for _, dir := range slices.Compact(dirs) {
		if !path.IsAbs(dir) {
			continue
		}
		for _, match := range Matches(Escape(b.links.resolve(dir)) + "/" + name) {
			if steps := b.links.follow(Escape(match)); len(steps) > 1 {
				trails = append(trails, trail{rule, steps})
			}
		}
	}
	return trails
}

func (b *binder) absolute(pattern string, widening bool) []string {
	first, rest, _ := strings.Cut(pattern, "/")
	var bases []string
	switch {
	case path.IsAbs(pattern):
		return []string{pattern}
	case first == "~":
		if bases = []string{b.site.Home}; !widening && b.site.AccountHome != b.site.Home {
			bases = append(bases, b.site.AccountHome)
		}
	case strings.HasPrefix(first, "$"):
		bases = b.place(first)
	default:
		bases, rest = []string{b.site.Workspace}, pattern
	}
	var patterns []string
	for _, base := range bases {
		if path.IsAbs(base) {
			patterns = append(patterns, Escape(base)+"/"+rest)
		}
	}
	return patterns
}

// writable returns a test for the folders in which a sandbox could have planted a link: the
// workspace, and wherever a write rule leads if all of its links are followed.
func (b *binder) writable(r *Rules, trails []trail) (func(dir string) bool, error) {
	p := Policy{Rules: &Rules{Sources: r.Sources, List: []Rule{{Kind: FilesWrite, Pattern: Escape(b.site.Workspace)}}}}
	for _, t := range trails {
		if t.rule.Kind == FilesWrite {
			for _, step := range t.steps {
				p.List = t.appendRule(p.List, step)
			}
		}
	}
	err := p.compilePaths()
	return func(dir string) bool { return p.File(Write, dir).Allowed }, err
}
