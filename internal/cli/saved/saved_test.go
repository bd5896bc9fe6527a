package saved

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/policy"
)

func TestSavingKeepsWhatTheUserWrote(t *testing.T) {
	file := filepath.Join(t.TempDir(), "saved.yaml")
	before := "\ufeff# mine\r\nversion: 1\r\nextends: [packages]\r\nfiles:\r\nnetwork: {allow: [a.example]} # too\r\n"
	if err := os.WriteFile(file, []byte(before), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, r := range []api.Request{
		{Op: policy.Connect, Target: "b.example", Ports: []string{"80", "443"}, OnlyPublic: true},
		{Op: policy.Connect, Target: "b.example", Ports: []string{"80", "443"}, OnlyPublic: true},
		{Op: policy.Connect, Target: "2001:db8::1", Ports: []string{"443/udp"}},
		{Op: policy.Write, Target: "/a/*\nfiles: {write: [/]}"},
	} {
		entries, err := ForRequest(r)
		if err == nil {
			err = Add(file, "/app", entries)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	spec := &policy.Spec{Additions: []string{file}}
	if err := spec.ReadFiles(); err != nil {
		t.Fatal(err)
	}
	rules, err := policy.Parse(spec, nil)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, rule := range rules.List {
		if rules.Sources[rule.Source].Name == file {
			got = append(got, string(rule.Kind)+" "+rule.Pattern)
		}
	}
	const want = "files.approved /a/\\*\nfiles: \\{write: \\[/\\]\\}|" +
		"network.allow a.example|network.allow b.example|network.allow udp://[2001:db8::1]:443"
	if text := spec.Files[file]; strings.Join(got, "|") != want || strings.Count(text, "# ") != 2 {
		t.Errorf("got %q from:\n%s", got, text)
	}
}

func TestWhatOnlyRootOrOneCallMayHaveIsNotSaved(t *testing.T) {
	for _, r := range []api.Request{{Op: policy.Connect, Target: "a.example", NeedsRoot: true}, {Op: policy.Call}} {
		if entries, err := ForRequest(r); err == nil {
			t.Errorf("%+v gives %+v", r, entries)
		}
	}
}
