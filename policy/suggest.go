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

// distance is the Levenshtein distance.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
