package compose

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/agentd/agentd/policy"
)

func FuzzNamesStayText(f *testing.F) {
	for _, name := range []string{
		"plain", "*", "**", "{a,b}", "[a-z]", "?", `\`, "a b ", "a\u00a0", "a: b", "a #b", `"'`, "~", "$HOME",
		"null", "a,b",
		"x\n    - /", "x\r- /", "x\u2028- /", "x\u0085- /", "\x1b[2J", "\ufffd", "\ufeff", "\u202e", "é😀", "\x7f",
	} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if !utf8.ValidString(name) || strings.ContainsAny(name, "/\x00") || strings.Trim(name, ".") == "" ||
			len(name) > 255 {
			return
		}
		site := policy.Site{Workspace: "/nowhere/w[s]", Home: "/nowhere/home"}
		paths := Paths{site.Workspace, site.Home}
		var p Policy
		p.Note("about %s", name)
		for dir, off := range map[string]bool{site.Workspace: false, site.Home: false, "/nowhere/off": true} {
			e := Entry{Pattern: paths.Literal(dir + "/" + name), Comment: name, Off: off}
			if err := p.Add(policy.FilesRead, e); err != nil {
				t.Fatal(err)
			}
		}
		if strings.ContainsFunc(p.String(),
			func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) || r == utf8.RuneError }) {
			t.Errorf("unprintable text in %q", p.String())
		}
		compiled, err := p.Compile(policy.Spec{}, site)
		if err != nil {
			t.Fatalf("%v in:\n%s", err, &p)
		}
		for target, want := range map[string]bool{
			site.Workspace + "/" + name: true, site.Home + "/" + name: true, "/nowhere/off/" + name: false,
			site.Home + "/" + name + "x": false, site.Home + "/a": name == "a", site.Home: false,
		} {
			if got := compiled.File(policy.Read, target).Allowed; got != want {
				t.Errorf("reading %q is %v under:\n%s", target, got, &p)
			}
		}
	})
}

func TestHost(t *testing.T) {
	for _, c := range []struct {
		host string
		port uint16
		udp  bool
		want string
	}{
		{"OK.test.", 443, false, "ok.test"}, {"ok.test", 22, false, "ok.test:22"},
		{"ok.test", 443, true, "udp://ok.test:443"},
		{"::1", 80, false, "localhost:80"}, {"2001:db8::1", 22, false, "[2001:db8::1]:22"},
		{"*", 0, false, ""}, {"*.test", 443, false, ""}, {"＊.test", 443, false, ""}, {"0.0.0.0/0", 0, false, ""},
		{"ok.test:*", 0, false, ""}, {"", 80, false, ""},
	} {
		if got, ok := Host(c.host, c.port, c.udp); ok != (c.want != "") || ok && got != c.want {
			t.Errorf("%+v: got %q, %v", c, got, ok)
		}
	}
}
