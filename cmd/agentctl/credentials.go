package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// minSecret is the length from which a value is unlikely to occur by chance.
const minSecret = 8

// withhold keeps the values of credentials, by name, out of the sandbox. The policy replaces the variables
// of those names; this is about copies.
func (s *starting) withhold(values map[string]string, args []string) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := strings.TrimSpace(values[name])
		if len(value) < minSecret {
			continue
		}
		holds := func(s string) bool { return strings.Contains(s, value) }
		if slices.ContainsFunc(args, holds) {
			return fmt.Errorf("the command line holds the value of %s, which must stay outside the sandbox; put $%[1]s in single quotes, for a shell inside to expand", name)
		}
		s.env = slices.DeleteFunc(s.env, holds)
	}
	return nil
}
