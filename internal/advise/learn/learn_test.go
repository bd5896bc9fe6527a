package learn

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// learned returns the policy for events written as "KIND OP TARGET [by RULE]", in which ~ is the home folder.
func learned(t *testing.T, sources string, lost uint64, events ...string) (text string, complete bool) {
	t.Helper()
	home := glob.Resolve(t.TempDir())
	for _, name := range []string{"work/.git/HEAD", "app/id_rsa", ".cargo/config.toml", ".notes.Private1", "own.yaml"} {
		name = filepath.Join(home, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte("version: 1\nnetwork: {deny: [no.test]}\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	var r Record
	add := func(f audit.Facts) {
		f.Sandbox.ID = "id"
		e := audit.Event{Facts: f}
		e.Upgrade() // which derives the typed fields
		r.Add(&e)
	}
	origin := "The policy comes from " + strings.ReplaceAll(sources, "~", home) + ", flags, agentd."
	add(audit.Facts{Kind: audit.Lifecycle, Op: audit.OpStart, Target: home + "/work", Reason: origin})
	for _, e := range events {
		e, rule, _ := strings.Cut(e, " by ")
		words := strings.SplitN(strings.Replace(e, "~", home, 1), " ", 3)
		f := audit.Facts{Kind: audit.Kind(words[0]), Op: words[1], Target: words[2], Verdict: audit.WouldDeny}
		f.Rule = rule
		add(f)
	}
	loss := audit.Lost(lost, "")
	r.AddLoss(&loss)
	text, complete, err := r.Policy(policy.Site{Home: home, AccountHome: home, UID: 1000}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(text, home, "~"), complete
}

func entries(text string) string {
	var list []string
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "- ") || strings.HasPrefix(line, "# - ") {
			list = append(list, strings.Replace(line, "- ", "", 1))
		}
	}
	return strings.Join(list, "; ")
}

func TestEntries(t *testing.T) {
	sorted := func(list string) []string { return slices.Sorted(strings.SplitSeq(list, "; ")) }
	for _, test := range [][2]string{
		{"file read ~/data/a", "~/data/a"},
		{"file read ~/data/a; file read ~/data/b", "~/data"},
		{"file read ~/out/c; file write ~/out/a; file delete ~/out/b", "~/out"},
		{"file write ~/.cache/tool/x/y", "~/.cache/tool"},
		{"file read ~/a; file read ~/b", "~/a; ~/b"},
		{"file read /nowhere/a; file read /nowhere/b", "/nowhere/a; /nowhere/b"},
		{"file read ~/.config/a; file read ~/.config/b", "~/.config/a; ~/.config/b"},
		{"file read ~/app/a; file read ~/app/b", "~/app/a; ~/app/b"},
		{"file write ~/.cargo/a; file write ~/.cargo/b", "~/.cargo/a; ~/.cargo/b"},
		{"file write ~/bin/a; file write ~/bin/b", "~/bin/a; ~/bin/b"},
		{"file read /; file read /var; file read ~", `# /; # /var; # "~"`},
		{"file read ~/app; file read ~/app/id_rsa", "# ~/app; # ~/app/id_rsa"},
		{"file read ~/.aws/config", "# ~/.aws/config; # ~/.aws/config"},
		{"file read ~/**; file read ~/{a,b}", `"~/\\*\\*"; "~/\\{a,b\\}"`},
		{`file read ~/data/\xff; file read ~/\xff`, "~/data"},
		{"file write ~/tmp.abcdefghij; file write ~/sedAb12Cd", `"~/sed??????"; "~/tmp.??????????"`},
		{"file write ~/.a.json.tmp.41.1700; file write ~/out/tmpab_3xyzw", `"~/.a.json.tmp.[0-9]*.[0-9]*"; ~/out`},
		{"file write ~/.notes.Abcdefg1; file write ~/.Ab12Cd", "~/.Ab12Cd; ~/.notes.Abcdefg1"},
		{"file write /proc/7/timerslack_ns; file write /proc/8/task/9/sched",
			`"/proc/*/timerslack_ns"; "/proc/*/task/*/sched"`},
		{"file write ~/work/.vscode/a", "./.vscode/a"},
		{"dns lookup ok.test; net connect ok.test:22; dns lookup b.test", `"ok.test:22"; b.test`},
		{"net send [::1]:69; net accept 192.0.2.1", `"udp://localhost:69"; localhost; "192.0.2.1"`},
		{"dns lookup *.test; net connect *:443; dns lookup 192.0.2.1", ""},
		{"net connect 169.254.0.1:80", `# "169.254.0.1"`},
		{"socket connect @a*; socket connect ~/docker.sock", `# ~/docker.sock; # "@a\\*"`},
		{"socket connect /tmp/codex-daemon-1/2321; socket connect ~/a.sock", "# /tmp/codex-daemon-1/2321; # ~/a.sock"},
		{"socket connect @a*/db.sock; socket connect ~/mysqld.sock", `"@a\\*/db.sock"; ~/mysqld.sock`},
		{"syscall call keyctl; syscall call mount; file write /sys/a", "keyctl"},
		{"file read ~/a by baseline:files.deny[~/a]; exec exec ~/tool", "~/tool"},
	} {
		events, want := test[0], test[1]
		t.Run("", func(t *testing.T) {
			t.Parallel()
			// Under default, the temporary home folder would be writable.
			text, _ := learned(t, "base", 0, strings.Split(events, "; ")...)
			if got := entries(text); !slices.Equal(sorted(got), sorted(want)) {
				t.Errorf("%s:\n got %s\nwant %s", events, got, want)
			}
		})
	}
}

func TestComments(t *testing.T) {
	for _, c := range []struct {
		sources, event, want string
		lost                 uint64
		complete             bool
	}{
		{"base, strict", "file read ~/a", "extends: [strict]", 0, true},
		{"base", "file read ~/a", "lost 7 events", 7, false},
		{"base", "syscall call mount", "call mount: Nothing lifts agentd:", 0, false},
		{"base", "file read ~/a by baseline:files.deny[~/a]", "administrator's baseline:files.deny[~/a]", 0, false},
		{"base, default, ~/own.yaml", "dns lookup no.test", "take it out of ~/own.yaml:2", 0, false},
		{"base, strict, ~/own.yaml", "file read ~/a", "--profile strict", 0, true},
		{"base, default, ~/gone.yaml", "file read ~/a", "lacks that file's restrictions", 0, true},
		{"base, default, review", "file write ~/work/.claude", "would also lift other restrictions", 0, false},
	} {
		text, complete := learned(t, c.sources, c.lost, c.event)
		if !strings.Contains(text, c.want) || complete != c.complete {
			t.Errorf("%+v: complete is %v for:\n%s", c, complete, text)
		}
	}
}

func TestManyDenialsMakeFewRules(t *testing.T) {
	var events []string
	for i := range 10_000 {
		events = append(events, fmt.Sprintf("file read ~/corpus/part%d/doc%d", i%100, i))
	}
	if text, _ := learned(t, "base", 0, events...); entries(text) != "~/corpus" {
		t.Error(text)
	}
}
