package policy

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/agentd/agentd/internal/match/glob"
)

// trail is one absolute pattern of a rule, and then what it becomes as each symlink in it is followed.
type trail struct {
	rule  Rule
	steps []glob.Step
}

func (t trail) appendRule(list []Rule, s glob.Step) []Rule {
	if s.Pattern == "" {
		return list
	}
	t.rule.Pattern = s.Pattern
	return append(list, t.rule)
}

// binder gathers the trails of a policy's rules.
type binder struct {
	rules   *Rules
	site    Site
	links   glob.Links
	git     *gitPlaces
	folders map[string]syscall.Stat_t
	// landmarks are known once every rule has been added as it was written.
	landmarks landmarks
	// forPrograms are the rules that start with $PROGRAMS, and programs its paths.
	forPrograms []Rule
	programs    []string
	// forGuards are the rules that name $GIT_FILES or $AUTOLOADED.
	forGuards []Rule
	// states are the rules for agents' state folders.
	states      []Rule
	moves       []relocation
	toolFolders []string
	// opensNameService says that the user allows the socket of one.
	opensNameService bool
	// inForce is set for a sandbox that runs already, and so keeps what its rules covered at its start.
	inForce *Policy

	trails []trail
	size   int // of the trails, in bytes
	// caches has the cache folders of each source, as they were written.
	caches map[int][]string
}

func (b *binder) keep(rule Rule, steps ...glob.Step) {
	b.trails = append(b.trails, trail{rule, steps})
	if rule.Kind == FilesCache {
		b.caches[rule.Source] = append(b.caches[rule.Source], steps[0].Pattern)
	}
	for _, s := range steps {
		b.size += len(s.Pattern)
	}
}

func (b *binder) add(rule Rule) error {
	_, pathKind := pathKinds[rule.Kind]
	command := rule.Kind.section() == commandsSection
	if !pathKind && !command {
		b.keep(rule, glob.Step{Pattern: rule.Pattern})
		return nil
	}
	spellings, err := glob.Expand(rule.Pattern)
	if err != nil {
		return err
	}
	for _, rule.Pattern = range spellings {
		switch {
		case isPath(rule) && strings.HasPrefix(rule.Pattern, placePrograms):
			b.forPrograms = append(b.forPrograms, rule)
		case isGuardPlace(rule.Pattern):
			b.forGuards = append(b.forGuards, rule)
		case isPath(rule):
			err = b.addPath(rule)
		case command:
			b.addCommand(rule)
		default:
			b.keep(rule, glob.Step{Pattern: rule.Pattern})
		}
		if err != nil {
			return err
		}
		if len(b.trails) > maxBound || b.size > maxExpanded {
			return errTooLong
		}
	}
	return nil
}

func (b *binder) addPath(rule Rule) error {
	patterns, err := b.absolute(rule)
	for _, pattern := range patterns {
		steps := b.links.Follow(pattern)
		b.keep(rule, steps...)
		if widens(rule.Kind) {
			continue
		}
		for _, s := range steps {
			if dir := b.shutFolder(s.Pattern); dir != "" && b.inForce == nil {
				return fmt.Errorf("%q cannot be searched for what %s covers, and a sandbox could open it again; "+
					"open it with chmod u+rx", dir, rule.Name)
			}
		}
		// A restriction also covers what the links among its matches point to.
		last := steps[len(steps)-1].Pattern
		if _, plain := glob.Literal(last); !plain {
			for _, match := range glob.Matches(last) {
				b.addIfLink(rule, match)
			}
		}
	}
	return err
}

// shutFolder returns a folder of the user's own that hides where a pattern leads, as an earlier sandbox
// could have left it.
func (b *binder) shutFolder(pattern string) string {
	dir := "/"
	for _, part := range glob.Components(pattern) {
		name, plain := glob.Literal(part)
		stat, known := b.folders[dir]
		if !known {
			_ = syscall.Lstat(dir, &stat) // what is missing is no folder
			b.folders[dir] = stat
		}
		if part != "**" && isShut(&stat, b.site.UID, !plain) {
			return dir
		}
		if stat.Mode&syscall.S_IFMT != syscall.S_IFDIR || !plain {
			break
		}
		dir = path.Join(dir, name)
	}
	return ""
}

// isShut reports whether a file is the user's own folder and cannot be searched or, if that is needed, listed.
func isShut(stat *syscall.Stat_t, uid uint32, listing bool) bool {
	return stat.Mode&syscall.S_IFMT == syscall.S_IFDIR && stat.Uid == uid &&
		(stat.Mode&syscall.S_IXUSR == 0 || listing && stat.Mode&syscall.S_IRUSR == 0)
}

func (b *binder) addIfLink(rule Rule, name string) {
	if steps := b.links.Follow(glob.Escape(name)); len(steps) > 1 {
		b.keep(rule, steps...)
	}
}

// addCommand adds a command's bare name, and the file behind it where it is a symlink, as python3 is.
func (b *binder) addCommand(rule Rule) {
	const systemPath = "/usr/local/bin:/usr/local/sbin:/usr/bin:/usr/sbin:/bin:/sbin"
	b.keep(rule, glob.Step{Pattern: rule.Pattern})
	var dirs []string
	for dir := range strings.SplitSeq(b.site.Env["PATH"]+":"+systemPath, ":") {
		if path.IsAbs(dir) {
			dirs = append(dirs, b.links.Resolve(dir))
		}
	}
	slices.Sort(dirs)
	for _, dir := range slices.Compact(dirs) {
		for _, match := range glob.Matches(path.Join(glob.Escape(dir), rule.Pattern)) {
			// A link to a folder, such as /usr/bin/X11, would bring in every program there.
			if info, err := os.Stat(match); err != nil || !info.IsDir() {
				b.addIfLink(rule, match)
			}
		}
	}
}

// absolute returns the patterns that a rule without braces stands for.
func (b *binder) absolute(rule Rule) (patterns []string, err error) {
	first, rest, _ := strings.Cut(rule.Pattern, "/")
	var bases []string
	switch {
	case path.IsAbs(rule.Pattern):
		return []string{rule.Pattern}, nil
	case first == "~" && b.liftsFixed(rule):
		bases = []string{b.site.AccountHome}
	case first == "~" && widens(rule.Kind):
		bases = []string{b.site.Home}
	case first == "~":
		bases = slices.Compact([]string{b.site.Home, b.site.AccountHome})
	case strings.HasPrefix(first, "$"):
		bases, err = b.place(first)
	case first == "**" && (!widens(rule.Kind) || rule.Kind == FilesExcept):
		bases, rest = []string{b.top()}, rule.Pattern
	default:
		bases, rest = []string{b.site.Workspace}, rule.Pattern
	}
	for _, base := range bases {
		if path.IsAbs(base) {
			patterns = append(patterns, glob.Escape(base)+"/"+rest)
		}
	}
	return patterns, err
}
