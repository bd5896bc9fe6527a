package compose

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode/utf8"

	"github.com/agentd/agentd/policy"
)

// file is where the policy being written is said to lie. No real file is there, and binding does not protect it.
const file = "/proc/draft.yaml"

// Check returns the parser's objection to an entry, if it has one.
func Check(list policy.Kind, pattern string) error {
	if !utf8.ValidString(pattern) {
		return errors.New("it is not UTF-8")
	}
	section, name, _ := strings.Cut(string(list), ".")
	text := fmt.Sprintf("{version: 1, extends: [], %s: {%s: [%s]}}", section, name, scalar(pattern))
	_, err := policy.Parse(&policy.Spec{Policy: file, Files: map[string]string{file: text}}, nil)
	return withoutPosition(err)
}

// Compile loads the policy as a sandbox would. base holds the files that it extends.
func (p *Policy) Compile(base policy.Spec, site policy.Site) (*policy.Policy, error) {
	files := map[string]string{file: p.String()}
	maps.Copy(files, base.Files)
	base.Policy, base.Files = file, files
	rules, err := policy.Parse(&base, nil)
	if err != nil {
		return nil, withoutPosition(err)
	}
	site.Private = "/proc/private"
	if rules, _, err = rules.Bind(site); err != nil {
		return nil, withoutPosition(err)
	}
	compiled, err := policy.Compile(rules)
	return compiled, withoutPosition(err)
}

// withoutPosition drops an error's position in the generated text, which nobody has seen.
func withoutPosition(err error) error {
	if e, ok := errors.AsType[*policy.Error](err); ok && (e.File == file || e.File == "--policy") {
		return errors.New(strings.ReplaceAll(e.Message, file, "the policy"))
	}
	return err
}

// Opened returns a policy that extends others, with the whole file system on each of the lists.
// What that still refuses tells which kind of rule stands in the way.
func Opened(extends []string, lists ...policy.Kind) *Policy {
	p := &Policy{Extends: extends, lists: map[policy.Kind][]Entry{}, seen: map[entryKey]bool{}}
	for _, list := range lists {
		p.lists[list] = []Entry{{Pattern: "/"}}
	}
	return p
}
