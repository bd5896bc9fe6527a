package importer

import (
	"slices"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/policy"
)

// extraLists are those that package compose does not write.
var extraLists = []policy.Kind{
	policy.FilesAsk, policy.NetworkAsk, policy.SocketsDeny, policy.CommandsAsk, policy.CommandsDeny,
}

// draft is a policy being written, which can have the extra lists.
type draft struct {
	compose.Policy
	extra map[policy.Kind][]string
}

// Add adds an entry, and returns the parser's objection, if any. An extra list has only patterns.
func (d *draft) Add(list policy.Kind, e compose.Entry) error {
	if err := d.Policy.Add(list, e); err != nil {
		return err
	}
	if d.extra == nil {
		d.extra = map[policy.Kind][]string{}
	}
	if slices.Contains(extraLists, list) {
		d.extra[list] = append(d.extra[list], "    - "+strconv.QuoteToASCII(e.Pattern)+"\n")
	}
	return nil
}

// String returns the policy as YAML.
func (d *draft) String() string {
	yaml := d.Policy.String()
	for _, list := range extraLists {
		lines := slices.Compact(slices.Sorted(slices.Values(d.extra[list])))
		if len(lines) == 0 {
			continue
		}
		section, name, _ := strings.Cut(string(list), ".")
		heading := "\n" + section + ":\n"
		if !strings.Contains(yaml, heading) {
			yaml += heading
		}
		yaml = strings.Replace(yaml, heading, heading+"  "+name+":\n"+strings.Join(lines, ""), 1)
	}
	return yaml
}

// check loads the policy as a sandbox would.
func (d *draft) check(site policy.Site) error {
	const file = "/proc/imported.yaml"
	outer := compose.Policy{Extends: []string{file}}
	_, err := outer.Compile(policy.Spec{Files: map[string]string{file: d.String()}}, site)
	return err
}
