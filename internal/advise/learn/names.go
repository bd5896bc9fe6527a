package learn

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
)

const digits = "0123456789"

var (
	processFolder = text.LazyRegexp(`^/proc/\d+(/task/\d+)?(/|$)`)
	// The log writes bytes that are not UTF-8 as \xNN.
	loggedByte = text.LazyRegexp(`\\x[89a-f][0-9a-f]`)
	// randomWord matches a word of a program's own, and then what mktemp and its like put after it.
	randomWord = text.LazyRegexp(`^(?:(tmp|sed)(\w{6,})|(\D{3,})(\d{5,}))$`)
	word       = text.LazyRegexp(`\w+`)
)

// inexact reports whether the log could not hold a name as it was.
func inexact(name string) bool { return loggedByte().MatchString(name) }

// pattern spells a path so that it holds for the next run too: with any process's number, and if
// temporary is set, with any random part of a temporary name.
func (l *learner) pattern(name string, temporary bool) string {
	if m := processFolder().FindStringSubmatch(name); m != nil {
		start := "/proc/*"
		if m[1] != "" {
			start += "/task/*"
		}
		return start + m[2] + glob.Escape(name[len(m[0]):])
	}
	if !temporary {
		return l.paths.Literal(name)
	}
	parts, spelt := strings.Split(name, "/"), strings.Split(glob.Escape(name), "/")
	for i := 2; i < len(parts); i++ {
		at := strings.Join(parts[:i+1], "/")
		if glob.Within(l.paths.Home, at) || glob.Within(l.paths.Workspace, at) || !isTemporary(at) {
			continue
		}
		// A run may choose its names so that the pattern takes in something else.
		wild := randomParts(parts[i])
		if !slices.ContainsFunc(l.matches(glob.Escape(path.Dir(at))+"/"+wild), func(match string) bool {
			return match != at && (!l.touched[match] || l.mayHoldCredentials(match))
		}) {
			spelt[i] = wild
		}
	}
	return l.paths.Pattern(strings.Join(spelt, "/"))
}

func (l *learner) matches(pattern string) []string {
	if _, known := l.globs[pattern]; !known {
		l.globs[pattern] = glob.Matches(pattern)
	}
	return l.globs[pattern]
}

// isTemporary reports whether a path ends in a name that will differ next time: one with a random
// part, which is gone again or calls itself temporary.
func isTemporary(name string) bool {
	base := path.Base(name)
	if randomParts(base) == glob.Escape(base) {
		return false
	}
	_, err := os.Lstat(name)
	return err != nil || strings.Contains(base, "tmp") || strings.Contains(base, "temp")
}

// randomParts returns the pattern for a name with wildcards for the parts that look random. The
// name's start always stays, so that no wildcard stands for a whole name.
func randomParts(name string) string {
	var b strings.Builder
	end, previous := 0, ""
	for i, span := range word().FindAllStringIndex(name, -1) {
		b.WriteString(glob.Escape(name[end:span[0]]))
		w := name[span[0]:span[1]]
		kept, random := w, ""
		if m := randomWord().FindStringSubmatch(w); m != nil && previous != "tmp" {
			kept, random = m[1]+m[3], m[2]+m[4]
		} else if i > 0 && (strings.Trim(w, digits) == "" || len(w) >= 6 && (previous == "tmp" || isMixed(w))) {
			kept, random = "", w
		}
		switch {
		case random == "" || span[0]+len(kept) < len("tmp"):
			b.WriteString(w)
		case strings.Trim(random, digits) == "":
			b.WriteString(kept + "[0-9]*")
		default:
			b.WriteString(kept + strings.Repeat("?", len(random)))
		}
		end, previous = span[1], w
	}
	return b.String() + glob.Escape(name[end:])
}

// isMixed reports whether a word has digits, or capitals after its first letter.
func isMixed(w string) bool {
	return strings.ContainsAny(w, digits) || strings.ToLower(w[1:]) != w[1:]
}
