package sink

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
)

// Filter chooses a sink's records: those that match either list. A nil Filter passes all.
type Filter struct {
	Verdicts []audit.Verdict `yaml:"verdicts"`
	Kinds    []audit.Kind    `yaml:"kinds"`
}

func (f *Filter) passes(e *audit.Event) bool {
	return f == nil || slices.Contains(f.Verdicts, e.Verdict) || slices.Contains(f.Kinds, e.Kind)
}

func (f *Filter) check() error {
	if f == nil {
		return nil
	}
	if len(f.Verdicts) == 0 && len(f.Kinds) == 0 {
		return errors.New("the filter would send nothing; list verdicts or kinds, or remove it to send everything")
	}
	verdicts := []audit.Verdict{audit.Allow, audit.Deny, audit.WouldDeny, audit.Info}
	if err := checkList("verdicts", f.Verdicts, verdicts); err != nil {
		return err
	}
	return checkList("kinds", f.Kinds, audit.Kinds)
}

func checkList[Word ~string](key string, list, known []Word) error {
	var names []string
	for _, word := range known {
		names = append(names, string(word))
	}
	for _, word := range list {
		if !slices.Contains(known, word) {
			return fmt.Errorf("filter.%s has %q; use any of: %s", key, word, strings.Join(names, ", "))
		}
	}
	return nil
}
