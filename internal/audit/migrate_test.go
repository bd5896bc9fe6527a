package audit

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/test/golden"
)

// typedFields spells those of an event's typed fields that are set.
func typedFields(e *Event) string {
	var set []string
	for _, field := range []struct {
		key   string
		value any
	}{
		{"role", e.Role}, {"list", e.List}, {"cause", e.Cause}, {"action", e.Action}, {"from", e.From}, {"to", e.To},
		{"request", e.Request}, {"sources", e.Sources}, {"settles", e.Settles},
	} {
		if !reflect.ValueOf(field.value).IsZero() {
			set = append(set, fmt.Sprint(field.key, "=", field.value))
		}
	}
	return strings.Join(set, " ")
}

// The programs of commit c3ee437 wrote this log. It is never edited to fit the code.
func TestAnOlderLogIsUpgraded(t *testing.T) {
	const (
		allowed = "role=profile list=files.write "
		asked   = "role=file list=files.ask cause=rule "
		sources = "sources=[{base profile} {default profile} {/home/dev/my, policies/a:b.yaml file} {flags flag} " +
			"{/opt/agentd/baseline.yaml baseline} {agentd guard}]"
	)
	want := map[uint64]string{
		1:  "",
		2:  sources,
		3:  "role=profile list=files.read",
		6:  allowed + "action=rename to=/home/dev/app/x rename from y",
		7:  allowed + "action=rename from=/home/dev/app/new",
		9:  allowed + "action=link from=/home/dev/app/x rename from y",
		11: allowed + "action=new_symlink",
		13: allowed + "action=new_folder",
		15: allowed + "action=mode",
		16: "role=flag list=files.write",
		17: "list=files.write cause=unlisted",
		19: "role=profile list=files.deny cause=rule",
		20: "role=baseline list=files.deny cause=rule",
		21: "role=file list=files.no_delete cause=rule action=truncate request={xlbno4a5 waiting}",
		23: "",
		24: "role=file list=files.protect cause=carries_path action=rename to=/home/dev/app/moved",
		26: "role=file list=files.protect cause=rule action=rename from=/home/dev/app/hard",
		27: asked + "request={mjg7fiqg waiting}",
		31: "role=profile list=syscalls.deny cause=rule",
		32: "role=guard cause=rule",
		34: "role=file list=network.allow cause=private_address",
		36: "role=file list=network.ask cause=rule request={2vvqr5nd waiting}",
		42: "role=guard list=syscalls.deny cause=second_listener",
		43: "list=network.allow cause=unlisted",
		46: "request={o6wbmjj6 waiting}",
		48: "settles=[mjg7fiqg]",
		49: "settles=[zdvhyybd]",
		50: "settles=[j6fhl232]",
		52: asked + "request={zdvhyybd rejected}",
		55: sources + " settles=[2vvqr5nd]",
		56: "",
	}
	log, err := os.ReadFile("testdata/c3ee437.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(log) {
		e, err := Unmarshal(line)
		if err != nil {
			t.Fatal(err)
		}
		if fields, listed := want[e.Seq]; listed && typedFields(e) != fields {
			t.Errorf("record %d has %q, want %q", e.Seq, typedFields(e), fields)
		}
		delete(want, e.Seq)
		golden.WholeText(t, fmt.Sprint("record ", e.Seq), line, e)
	}
	if len(want) > 0 {
		t.Errorf("the log lacks %v", want)
	}
}

func TestUpgradeOfRareAndHostileEvents(t *testing.T) {
	const (
		waits = "A person must approve request abcd2345, outside the sandbox; then a retry works."
		moves = "Moving this folder would carry off a path that this rule restricts."
	)
	denied := func(kind Kind, rule, reason string) Facts {
		return Facts{Kind: kind, Verdict: Deny, Rule: rule, Reason: reason}
	}
	allowed := func(kind Kind, rule, detail string) Facts {
		return Facts{Kind: kind, Verdict: Allow, Rule: rule, Detail: detail}
	}
	for _, c := range []struct {
		facts Facts
		want  string
	}{
		{denied(File, "agentd:landlock", ""), "role=guard cause=late_path"},
		{denied(File, "files", "A rule refuses this path, which is too long to say which."), "cause=rule"},
		{denied(Limit, "limits.time", ""), ""},
		{
			denied(DNS, "flags:network.allow[a.test]",
				"The name resolves to fe80::1, which only an address rule can allow."),
			"role=flag list=network.allow cause=address_only",
		},
		{
			denied(Net, "network.allow", "The address did not come from a recent lookup of an allowed name."),
			"list=network.allow cause=not_looked_up",
		},
		{
			denied(Exec, "baseline:commands.ask[x]",
				"An administrator must approve request a2, as root and outside the sandbox; then a retry works."),
			"role=baseline list=commands.ask cause=rule request={a2 waiting_for_root}",
		},
		{
			denied(File, "p:files.ask[x]",
				"A person must approve it, but 64 requests are waiting already, so none was raised."),
			"role=file list=files.ask cause=rule request={ not_raised}",
		},
		{allowed(Net, "p.yaml:credentials[KEY]", ""), "role=file"},
		{allowed(Net, "agentd:network[own server]", ""), "role=guard"},
		{allowed(Net, "approval[abcd2345]", ""), "role=grant"},
		{allowed(Exec, "--audit-only", ""), ""},

		// Text that a sandbox or a user chose says nothing.
		{allowed(File, "grant[--allow-read /agentd:files.deny[x]]", ""), "role=grant"},
		{allowed(File, "p.yaml:files.write[/baseline:files.deny[x]]", ""), "role=file list=files.write"},
		{allowed(File, "base:files.yaml:files.read[x]", ""), "role=file list=files.read"},
		{allowed(File, "", "symlink to rename from /x"), "action=new_symlink"},
		{allowed(File, "", "link from /a to /b"), "action=link from=/a to /b"},
		{allowed(Exec, "", "rename to /x"), ""},
		{denied(Net, "agentd:network[name check]", "It named "+moves+" "+waits), "role=guard cause=rule"},
		{denied(Tool, "tools[t]", "The tool does not take this: "+waits), ""},
		{Facts{Kind: Net, Op: OpRequest, Verdict: Deny, Reason: waits}, "cause=rule"},
		{Facts{Kind: File, Verdict: Deny, Target: "/" + moves, Detail: waits}, "cause=rule"},
		{Facts{Kind: Lifecycle, Op: OpExec, Detail: "sh -c true", Reason: "It comes from flags, agentd."}, ""},
		{
			Facts{Kind: Lifecycle, Op: OpStart, Detail: "sh", Reason: "" +
				"The policy comes from /a, agentd.yaml, flags, agentd. " +
				"Reads pass through the broker, because the policy hides files inside /comes from /b, flags, agentd."},
			"sources=[{/a, agentd.yaml file} {flags flag} {agentd guard}]",
		},
	} {
		e := Event{Facts: c.facts}
		e.Upgrade()
		if got := typedFields(&e); got != c.want {
			t.Errorf("%+v has %q, want %q", c.facts, got, c.want)
		}
	}
}

func TestUpgradeLeavesTypedEventsAlone(t *testing.T) {
	denial := Facts{Kind: File, Verdict: Deny, Rule: "agentd:landlock", Detail: "rename to /x", Role: policy.RoleFile}
	reload := Facts{Kind: Lifecycle, Op: OpReload, Detail: "abcd2345", Reason: "It comes from flags, agentd."}
	for _, e := range []Event{{Facts: denial}, {Facts: reload, Sources: []Source{{Name: "/a"}}}} {
		upgraded := e
		upgraded.Upgrade()
		if !reflect.DeepEqual(upgraded, e) {
			t.Errorf("%+v became %+v", e, upgraded)
		}
	}
}
