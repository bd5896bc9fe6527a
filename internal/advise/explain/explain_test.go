package explain

import (
	"fmt"
	"strings"
	"testing"
	"unicode"

	"github.com/agentd/agentd/internal/advise/sensitive"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

var site = Site{Home: "/home/dev", Workspace: "/srv/all/one", Fixed: func() *policy.Policy { return nil }}

// denial returns an event whose typed fields follow from its rule's name.
func denial(kind audit.Kind, op, target, rule string) *audit.Event {
	e := &audit.Event{Facts: audit.Facts{Kind: kind, Op: op, Verdict: audit.Deny, Target: target, Rule: rule}}
	e.Reason = "Because."
	e.Upgrade()
	return e
}

func read(target string) *audit.Event { return denial(audit.File, "read", target, "files.read") }

func explained(events ...*audit.Event) api.Explanation {
	var l Ledger
	for _, e := range events {
		l.Add(e)
	}
	return l.All().Explain("id", site)
}

func TestAFloodMakesAFewLines(t *testing.T) {
	var same, varied []*audit.Event
	for i := range 10_000 {
		same = append(same, read(fmt.Sprintf("/srv/data/%d/file", i)))
		varied = append(varied, denial(audit.File, "write", fmt.Sprint("/", strings.Repeat("\x01", 380), i),
			fmt.Sprintf("p.yaml:files.protect[%d]", i/4)))
	}
	text := Text(explained(same...), "")
	if strings.Count(text, "\n") != 4 || !strings.Contains(text, "(10000 times)") ||
		!strings.HasSuffix(text, "--allow-read /srv/data\n") {
		t.Error(text)
	}
	x := explained(varied...)
	text = Text(x, "")
	if len(x.Groups) != maxGroups || len(text) > maxSize+300 || !strings.Contains(text, "9999") ||
		!strings.Contains(text, "and 9996 more") {
		t.Errorf("%d groups, %d bytes:\n%s", len(x.Groups), len(text), text)
	}
}

func TestOnlyARunOfDenialsIsFutile(t *testing.T) {
	a, b := read("/srv/a"), read("/srv/b")
	reload := &audit.Event{Facts: audit.Facts{Kind: audit.Lifecycle, Op: "reload"}}
	for i, test := range []struct {
		events []*audit.Event
		want   bool
	}{
		{[]*audit.Event{a, a}, false}, {[]*audit.Event{a, a, b, a}, false}, {[]*audit.Event{a, a, a, b}, true},
		{[]*audit.Event{a, a, a, reload, a}, false},
	} {
		if text := Text(explained(test.events...), ""); strings.Contains(text, "will not help") != test.want {
			t.Errorf("case %d:\n%s", i, text)
		}
	}
}

func TestAdviceIsWithheld(t *testing.T) {
	connect := func(target string) *audit.Event { return denial(audit.Net, "connect", target, "network.allow") }
	socket := func(name string) *audit.Event { return denial(audit.Socket, "connect", name, "sockets.allow") }
	for want, events := range map[string][]*audit.Event{
		byBaseline: {denial(audit.File, "read", "/srv/a", "baseline:files.deny[/srv]")},
		byGuard: {
			denial(audit.Syscall, "call", "bpf", "agentd:syscalls.deny[bpf]"),
			denial(audit.Process, "signal", "7 (x)", "agentd:processes"),
		},
		byRequest: {denial(audit.File, "write", "/srv/a", "p.yaml:files.ask[/srv]")},
		credentials: {
			read("/srv/tls/site.KEY"), denial(audit.File, "read", "/w/.env", "p.yaml:files.deny[**/.env]"),
			denial(audit.File, "read", "/etc/shadow", "base:files.deny[x]"),
		},
		escapes: {
			socket("/run/user/1/bus"), socket("/tmp/codex-daemon-1/23215f07"), socket("/tmp/tmux-1/db.sock"),
		},
		"No change is suggested. " + sensitive.Socket("docker.sock"): {socket("/run/docker.sock")},
		mayEscape: {
			socket("/tmp/23215f07"), socket("/srv/all/one/editor.sock"), socket("@server"), socket("/run/agentd.sock"),
		},
		linkLocal: {connect("169.254.169.254:80"), connect("[fd00:ec2::254]:80")},
		tooWide:   {read("/"), read("/srv/all"), read("/home/dev"), read("/home/dev/.config")},
		unspellable: {
			connect("*:443"), connect("*.com:443"), connect("10.0.0.0/8:443"), connect("a b:443"), read("/srv/\xff"),
			read("/srv/" + strings.Repeat("a", 500)),
		},
	} {
		for _, e := range events {
			fix := explained(e).Groups[0].Fix
			if fix.Withheld != want || fix.Flags != "" || fix.Policy != nil || fix.Remove != "" {
				t.Errorf("%s: got %+v, want %q", e.Target, fix, want)
			}
		}
	}
}

func TestAUsersReasonIsNotTakenForAGuard(t *testing.T) {
	for cause, want := range map[policy.Cause]string{policy.CauseCarriesPath: anchored, policy.CauseRule: ""} {
		e := denial(audit.File, "write", "/srv/all/one/vendor", "p.yaml:files.protect[./vendor]")
		e.Cause, e.Reason = cause, "Moving this folder would carry off a path that this rule restricts."
		if fix := explained(e).Groups[0].Fix; fix.Withheld != want {
			t.Errorf("%s: got %+v, want %q", cause, fix, want)
		}
	}
}

// A folder stands for many denials only if it is narrow, and never in an exception.
func TestAdviceForManyStaysNarrow(t *testing.T) {
	for folder, rule := range map[string]string{
		"/home/dev": "files.write", "/srv/work": "p.yaml:files.protect[**/*.lock]",
	} {
		var events []*audit.Event
		for i := range 9 {
			events = append(events, denial(audit.File, "write", fmt.Sprintf("%s/%d.lock", folder, i), rule))
		}
		line := explained(events...).Groups[0].Fix.Policy[0]
		if strings.Contains(line, folder+`"`) || !strings.Contains(line, "8.lock") {
			t.Error(line)
		}
	}
}

func FuzzNamesStayText(f *testing.F) {
	for _, name := range []string{
		"a", "*", "{a,b}", "[a]", `a\`, "a\nNote: b", "\x1b[2J", "</hook_context>", "a ", "a\u202e", "a\u0085",
		`"], write: ["/`, "'$(id)`id`", "\xff",
	} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		name = "/nowhere/x" + name
		x := explained(read(name))
		text := Text(x, "")
		if strings.Count(text, "\n") != 4 ||
			strings.ContainsFunc(text, func(r rune) bool { return r == '<' || r != '\n' && !unicode.IsPrint(r) }) {
			t.Fatalf("%q", text)
		}
		fix := x.Groups[0].Fix
		if fix.Withheld != "" {
			return
		}
		rules, err := policy.Parse(&policy.Spec{Policy: "/p",
			Files: map[string]string{"/p": "version: 1\nextends: []\n" + fix.Policy[0]}}, nil)
		if err == nil {
			rules, _, err = rules.Bind(policy.Site{Workspace: "/nowhere/work"})
		}
		if err != nil {
			t.Fatal(err)
		}
		p, err := policy.Compile(rules)
		if err != nil {
			t.Fatal(err)
		}
		for _, other := range []string{name, name + "a", "/nowhere/xa", "/nowhere/x"} {
			if p.File(policy.Read, other).Allowed != glob.Within(other, name) {
				t.Errorf("%s gives the wrong verdict on %q", fix.Policy[0], other)
			}
		}
	})
}

func TestTheCauseDecidesTheAdviceForAHost(t *testing.T) {
	for cause, want := range map[policy.Cause]string{
		policy.CauseUnlisted:    "--allow-host ok.test:443",
		policy.CauseNotLookedUp: "--allow-host 192.0.2.1:443",
		policy.CauseAddressOnly: linkLocal,
	} {
		e := denial(audit.Net, audit.OpConnect, "ok.test:443", "network.allow")
		e.Cause, e.Detail = cause, "192.0.2.1"
		if fix := explained(e).Groups[0].Fix; fix.Flags+fix.Withheld != want {
			t.Errorf("%s: got %+v, want %q", cause, fix, want)
		}
	}
}

func TestAdviceNamesTheCallOfTheRule(t *testing.T) {
	for call, entry := range map[string]string{"keyctl": "keyctl", "clone": "unshare"} {
		fix := explained(denial(audit.Syscall, "call", call, "base:syscalls.deny["+entry+"]")).Groups[0].Fix
		if want := `syscalls: {allow: ["` + entry + `"]}`; len(fix.Policy) != 1 || fix.Policy[0] != want {
			t.Errorf("%s: got %+v, want %s", call, fix, want)
		}
	}
}
