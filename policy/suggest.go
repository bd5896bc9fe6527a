package policy

import (
	"fmt"
	"strings"
)

// suggest names the choice that word is probably a misspelling of, or lists a few choices.
func suggest(word string, choices []string) string {
	const longest, listable = 64, 12
	best, bestCost := "", max(2, len(word)/3)+1
	if len(word) <= longest {
		for _, choice := range choices {
			if cost := distance(strings.ToLower(word), strings.ToLower(choice)); cost < bestCost {
				best, bestCost = choice, cost
			}
		}
	}
	switch {
	case best != "":
		return fmt.Sprintf("did you mean %q?", best)
	case len(choices) <= listable:
		return "use one of: " + strings.Join(choices, ", ")
	}
	return "check the spelling"
}

// distance counts the letters to add, drop, change or swap to turn a into b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-2][j-2], d[i-1][j], d[i][j-1])
			default:
				d[i][j] = 1 + min(d[i-1][j-1], d[i-1][j], d[i][j-1])
			}
		}
	}
	return d[len(a)][len(b)]
}
