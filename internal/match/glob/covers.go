package glob

import "strings"

// Covers reports whether a bound pattern matches a path, or a folder above it. It is for a few questions, where an
// automaton would take longer to build than to ask.
func Covers(pattern, name string) bool {
	if !strings.ContainsAny(pattern, `*?[\`) {
		return Within(name, pattern)
	}
	rest := Components(name)
	// reached[i] says that the pattern so far can match the first i components.
	reached := make([]bool, len(rest)+1)
	reached[0] = true
	for _, component := range Components(pattern) {
		next, some := make([]bool, len(reached)), false
		for i := range next {
			if component == "**" {
				next[i] = reached[i] || some
			} else {
				next[i] = i > 0 && reached[i-1] && MatchName(component, rest[i-1])
			}
			some = some || next[i]
		}
		if !some {
			return false
		}
		reached = next
	}
	return true
}
