package policy

import (
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/agentd/agentd/test/golden"
)

// Users have policies like this one. It is never edited to fit the code, and a new key goes in a file beside it.
const versionOne = "testdata/v1/policy.yaml"

func TestVersionOneKeepsItsMeaning(t *testing.T) {
	name, err := filepath.Abs(versionOne)
	must(t, err)
	r := &Spec{Policy: name}
	must(t, r.ReadFiles())
	// The digests cover every value that was parsed, and running sandboxes' records hold them.
	golden.Whole(t, "testdata/v1/digests.json", digestsOf(t, r))

	p := mustLoad(t, r, nowhere)
	wantRights(t, p, "/nowhere", map[string]string{
		"home/datasets/a":     "r",
		"home/.cache/other/a": "rwd",
		"home/token":          "",
		"ws/a":                "rwd",
		"ws/migrations/a":     "r",
		"ws/data/a":           "rw",
		"ws/a/.env":           "",
		"ws/keys/id_rsa":      "",
		"ws/keys/id_r5":       "rwd",
		"ws/customers/a":      "",
		"ws/deploy/a":         "r",
		"ws/.editor/a":        "rwd",
	})
	for target, want := range map[string]bool{
		"api.example.com":       true,
		"a.example.org":         true,
		"git.example.com:22":    true,
		"10.20.1.1:5432":        true,
		"localhost:8099":        true,
		"udp://[2001:db8::1]:9": true,
		"example.org":           false,
		"uploads.example.org":   false,
		"git.example.com":       false,
		"localhost:8100":        false,
	} {
		if d, err := p.Target(target); err != nil || d.Allowed != want {
			t.Errorf("%s: got %+v, %v", target, d, err)
		}
	}
	_, asksForHost := p.AskLookup("example.net")
	_, asksForCommand := p.AskFile(Exec, "/nowhere/ws/kubectl")
	kept, _ := p.Environ([]string{"TEAM_NAME=a", "TEAM_KEY=b", "CORP_ID=c"})
	for what, holds := range map[string]bool{
		"network.ask":     asksForHost,
		"network.listen":  slices.Contains(p.Peers(), netip.MustParsePrefix("192.0.2.0/24")),
		"network.private": p.Host("a.example.org", netip.MustParseAddr("10.0.0.1"), false, 443).Allowed,
		"sockets": p.File(Connect, "/run/db/main").Allowed && !p.File(Connect, "/run/db/admin").Allowed &&
			p.AbstractSocket("@bus").Allowed,
		"commands": p.File(Exec, "/nowhere/ws/cat").Allowed && !p.File(Exec, "/nowhere/ws/terraform").Allowed &&
			asksForCommand,
		"syscalls": p.Syscall("sysinfo").Allowed && !p.Syscall("acct").Allowed,
		"env":      slices.Equal(kept, []string{"TEAM_NAME=a", "CI=true"}),
	} {
		if !holds {
			t.Errorf("%s means something else now", what)
		}
	}
}

func TestVersionOneHasEveryKey(t *testing.T) {
	files, err := filepath.Glob("testdata/v1/*.yaml")
	must(t, err)
	schema, used := loadSchema(t), map[*jsonschema.Schema]bool{}
	// visit marks the keys that n has, and notes those that it could have.
	var visit func(s *jsonschema.Schema, n *yaml.Node)
	visit = func(s *jsonschema.Schema, n *yaml.Node) {
		if s.Ref != nil && s.Ref.AnyOf != nil { // an entry: text, or a map
			s = s.Ref.AnyOf[1]
		}
		for key := range maps.Values(s.Properties) {
			if _, noted := used[key]; !noted {
				used[key] = false
			}
		}
		for i, child := range n.Content {
			if items, ok := s.Items.(*jsonschema.Schema); ok {
				visit(items, child)
			} else if values, ok := s.AdditionalProperties.(*jsonschema.Schema); ok && i%2 == 1 {
				visit(values, child)
			} else if i%2 == 1 {
				key := s.Properties[n.Content[i-1].Value]
				used[key] = true
				visit(key, child)
			}
		}
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		must(t, err)
		must(t, validate(t, schema, string(text)))
		var document yaml.Node
		must(t, yaml.Unmarshal(text, &document))
		visit(schema, document.Content[0])
	}
	for key, has := range used {
		if !has {
			t.Errorf("no sample has %s; add one", key.Location)
		}
	}
}
