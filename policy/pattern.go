package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
)

const maxPatternSize = 4096

func checkPath(pattern string) error {
	if len(pattern) > maxPatternSize {
		return fmt.Errorf("a path is longer than %d bytes; name a folder above it", maxPatternSize)
	}
	if first, _, _ := strings.Cut(pattern, "/"); first == "$HOME" || first == "${HOME}" {
		return fmt.Errorf("%q: write ~ for the home folder", pattern)
	}
	spellings, err := glob.Expand(pattern)
	if err != nil {
		return fmt.Errorf("%q: %w", pattern, err)
	}
	for _, spelling := range spellings {
		if err := checkStart(spelling); err != nil {
			return err
		}
		wild := false
		for _, c := range glob.Components(spelling) {
			if _, _, err := glob.Tokens(c); err != nil {
				return fmt.Errorf("%q: %w", pattern, err)
			}
			if c == ".." && wild {
				return fmt.Errorf("%q: .. cannot follow a wildcard; name the folder directly", pattern)
			}
			_, plain := glob.Literal(c)
			wild = wild || !plain
		}
	}
	return nil
}

// checkFolder is for the entries that become mounts.
func checkFolder(pattern string) error {
	if err := checkPath(pattern); err != nil {
		return err
	}
	spellings, _ := glob.Expand(pattern)
	for _, spelling := range spellings {
		if _, plain := glob.Literal(spelling); !plain {
			return fmt.Errorf("%q has a wildcard, and a scratch or cache entry is one folder; name each", pattern)
		}
	}
	return nil
}

// checkStart refuses the starts of a path that would not mean what they seem to.
func checkStart(pattern string) error {
	first, rest, _ := strings.Cut(pattern, "/")
	switch parts := glob.Components(rest); {
	case strings.HasPrefix(first, "~") && first != "~":
		return fmt.Errorf("%q names another user's home; write its absolute path", pattern)
	case strings.HasPrefix(first, "$") && !slices.Contains(placeNames, first):
		return fmt.Errorf("%q is not a place that agentd knows, and the environment is not expanded; %s",
			first, suggest(first, placeNames))
	case first == "" && len(parts) > 1 && parts[0] == "proc" && (parts[1] == "self" || parts[1] == "thread-self"):
		return fmt.Errorf("%q would never match, since the kernel resolves /proc/%s to a number; "+
			"write /proc/* in its place", pattern, parts[1])
	}
	return nil
}

// expandedSize returns the length of a checked pattern once its braces are expanded.
func expandedSize(pattern string) (size int) {
	spellings, _ := glob.Expand(pattern)
	for _, spelling := range spellings {
		size += len(spelling)
	}
	return size
}
