package policy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

// mistakes follow the line "version: 1".
var mistakes = []struct {
	text  string
	line  int
	words string
}{
	{"fils: {}", 2, `did you mean "files"?`},
	{"files:\n  read: []\n  protcet: []", 4, `did you mean "protect"?`},
	{"files:\n  deny:\n    - path: a\n      resaon: b", 5, `did you mean "reason"?`},
	{"syscalls:\n  deny: [unmae]", 3, `did you mean "uname"?`},
	{"extends: [defaul]", 2, `did you mean "default"?`},
	{"audit: {allowed: [wirte]}", 2, `did you mean "write"?`},
	{"files: {read: [$GIT_DIR]}", 2, `did you mean "$GIT_DIRS"?`},
	{"files: {deny: [a]}\nfiles: {}", 3, "already given on line 2"},
	{"files: [a]", 2, "must be a mapping"},
	{"files: {read: ~}", 2, "must be a list"},
	{"files: {deny: [[a]]}", 2, "single value"},
	{"files: {deny: [{reason: a}]}", 2, "names nothing"},
	{"files:\n  deny:\n    -\n", 4, "empty"},
	{"files:\n\tdeny: []", 3, "not tabs"},
	{"files:\n  deny:\n    - **/.env", 4, "put quotes"},
	{"files:\n  deny:\n    - !a b", 4, "tag"},
	{"files: {deny: [{path: null}]}", 2, "empty"},
	{"files: {deny: [“~/key”]}", 2, "straight"},
	{"files:\u00a0{}\nenv: {}", 2, "no-break space"},
	{"```\n", 2, "code fence"},
	{`files: {deny: ["\ud83d\ude00"]}`, 2, "the character itself"},
	{"---\nfiles: {}", 2, "second document"},
	{"---\n---\nfiles: {deny: [a]}", 3, "second document"},
	{`files: {deny: ["a "]}`, 2, "white space"},
	{`files: {deny: ["a\0"]}`, 2, "NUL"},
	{"files: {deny: [~bob/a]}", 2, "another user's home"},
	{"files: {deny: [$HOME/a]}", 2, "write ~"},
	{`files: {deny: ["{$KEYS,a}/b"]}`, 2, "not a place"},
	{"files: {deny: [/proc/self/environ]}", 2, "write /proc/*"},
	{`files: {deny: ["a**"]}`, 2, "whole component"},
	{`files: {deny: ["*/../a"]}`, 2, "cannot follow a wildcard"},
	{`files: {deny: ["[a"]}`, 2, "has no ]"},
	{`files: {deny: ["[z-a]"]}`, 2, "backwards"},
	{`files: {deny: ["{a,b"]}`, 2, "has no }"},
	{`files: {deny: ["{a/b,c}"]}`, 2, "within one component"},
	{`files: {deny: ['a\b']}`, 2, "separated by /"},
	{`files: {deny: ["` + strings.Repeat("{a,b}", 40) + `"]}`, 2, "more than 256"},
	{"network: {allow: [https://a.example/b]}", 2, `as in "a.example"`},
	{"network: {allow: [.a.example]}", 2, `"*.a.example"`},
	{`network: {allow: ["a*.example"]}`, 2, "whole first label"},
	{`network: {allow: ["a.example:65536"]}`, 2, "not a port"},
	{`network: {allow: ["udp://a.example"]}`, 2, "needs a port"},
	{`network: {allow: ["a.example:53"]}`, 2, "agentd's resolver"},
	{`network: {ask: ["udp://192.0.2.1:53-53"]}`, 2, "agentd's resolver"},
	{"network: {allow: [10.0.0.1/8]}", 2, "write 10.0.0.0/8"},
	{"network: {allow: [10.0.0.256]}", 2, "not an address"},
	{`network: {listen: ["localhost:80"]}`, 2, "takes no port"},
	{"network: {private: maybe}", 2, "neither true nor false"},
	{"env: {drop: [$A]}", 2, "name alone"},
	{"limits: {memory: 512}", 2, "such as 512MiB"},
	{"limits: {cpu: NaN}", 2, "cores"},
	{"limits: {processes: 0}", 2, "whole number"},
	{"limits: {time: 30}", 2, "unit"},
	{"syscalls: {allow: [mount]}", 2, "agentd:syscalls.deny[mount]"},
	{"syscalls: {allow: [clone3]}", 2, "ENOSYS"},
	{"syscalls: {deny: [uretprobe]}", 2, "past every filter"},
	{"extends: [missing.yaml]", 2, "cannot read /nowhere/missing.yaml"},
	{"extends: [policy.yaml]", 2, "circle"},
	{"extends: [agentd]", 2, "no profile"},
	{"tools: {a: b}", 2, "must be a mapping"},
	{"tools: {a: {timeout: 1s}}", 2, "no program"},
	{"tools: {'a b': {command: [x]}}", 2, "cannot name a tool"},
	{"tools: {a: {command: ['{1}']}}", 2, "must not choose the program"},
	{"tools: {a: {command: [x, '--file={1}']}}", 2, "whole argument"},
	{"tools: {a: {command: [x, '{2}']}}", 2, "leaves out {1}"},
	{"tools: {a: {command: [x, '{1}'], args: {2: a}}}", 2, "no {2}"},
	{"tools: {a: {command: [x, '{1}'], args: {1: 'a)|(b'}}}", 2, "the pattern for argument 1"},
	{"tools: {a: {command: [x, '{1}'], args: {1: }}}", 2, "is empty"},
	{"tools: {a: {command: [x], max_bytes: 1GiB}}", 2, "up to 16MiB"},
	{"grants: some", 2, "unknown value"},
}

func TestMistakes(t *testing.T) {
	for _, c := range mistakes {
		_, err := Parse(request("version: 1\n"+c.text), nil)
		wantError(t, err, fmt.Sprintf("%s:%d: ", policyFile, c.line), c.words)
	}
	for text, words := range map[string]string{"": "empty", "# a\n": "empty", "files: {}": "no version",
		"version: 2": "version 1", "- a": "mapping"} {
		_, err := Parse(request(text), nil)
		wantError(t, err, policyFile+":1: ", words)
	}
	_, err := Parse(&Spec{AllowHost: []string{"a b"}}, nil)
	wantError(t, err, "--allow-host: ", "not a host name")
	_, err = Parse(&Spec{AllowHost: []string{"192.0.2.1:53"}}, nil)
	wantError(t, err, "--allow-host: ", "agentd's resolver")
	_, err = Parse(request("version: 1\nextends: [a.yaml]", "a.yaml", "version: 1\n\nextends: [policy.yaml]"), nil)
	wantError(t, err, "/nowhere/a.yaml:3: ", "circle")
}

// entries returns a YAML list of n entries made from format and their number.
func entries(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, "\n    - '"+format+"'", i)
	}
	return b.String() + "\n"
}

func TestSizeLimits(t *testing.T) {
	padded := func(size int) *Spec { return request(bare + strings.Repeat("#", size-len(bare))) }
	rules := func(n int) string { return "env:\n  drop:" + entries(n, "V%d") }
	chain := func(depth int) *Spec {
		r := request("version: 1\nextends: [1.yaml]", fmt.Sprint(depth, ".yaml"), "version: 1")
		for i := 1; i < depth; i++ {
			r.Files[fmt.Sprintf("/nowhere/%d.yaml", i)] = fmt.Sprintf("version: 1\nextends: [%d.yaml]", i+1)
		}
		return r
	}
	split := func(n int) *Spec {
		return request("version: 1\nextends: [a.yaml]\n"+rules(n-5000), "a.yaml", "version: 1\n"+rules(5000))
	}
	aliases := func(n int) *Spec {
		return request(bare + "files:\n  read: [&a '" + strings.Repeat("a", 1000) + strings.Repeat("{a,b}", 8) + "'" +
			strings.Repeat(", *a", n) + "]")
	}
	for _, c := range []struct {
		within, beyond *Spec
		words          string
	}{
		{padded(1 << 20), padded(1<<20 + 1), "larger than 1 MiB"},
		{request(bare + rules(10_000)), request(bare + rules(10_001)), "more than 10000 rules"},
		{split(10_000), split(10_001), "more than 10000 rules in all"},
		{chain(16), chain(17), "more than 16 deep"},
		{aliases(1), aliases(9000), "fewer braces"},
	} {
		_, err := Parse(c.within, nil)
		must(t, err)
		_, err = Parse(c.beyond, nil)
		wantError(t, err, "", c.words)
	}
}

func TestFormsOfOneFile(t *testing.T) {
	const clean = "version: 1\nextends: []\nfiles:\n  write: [.]\n  deny:\n    - ./zoë\nnetwork:\n" +
		"  allow: [api.example.com]\n"
	wide := func(order binary.AppendByteOrder) string {
		var b []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"))) {
			b = order.AppendUint16(b, unit)
		}
		return string(b)
	}
	file := filepath.Join(t.TempDir(), "policy.yaml")
	for name, text := range map[string]string{
		"clean":    clean,
		"BOM":      "\ufeff" + clean,
		"CRLF":     strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16LE": wide(binary.LittleEndian),
		"UTF-16BE": wide(binary.BigEndian),
		"markers":  "---\n" + clean + "---\n",
		"empty sections": clean +
			"env:\nsockets: {}\ncommands:\n  allow: []\n  deny:\nlimits:\naudit:\ntools: {}\ncredentials: []\n",
		"slashes": strings.NewReplacer("[.]", "[./]", "./zoë", ".//a/../zoë/").Replace(clean),
		"subtree": strings.ReplaceAll(clean, "./zoë", "zoë/**"),
		"host":    strings.ReplaceAll(clean, "api.example.com", "API.Example.COM."),
		"JSON": "{\n\t\"version\": 1,\n\t\"extends\": [],\n\t" +
			`"files": {"write": ["."], "deny": [{"path": "./zo\u00eb"}]},` +
			"\n\t" + `"network": {"allow": ["api.example.com"]}` + "\n}",
	} {
		t.Run(name, func(t *testing.T) {
			write(t, file, text)
			r := &Spec{Policy: file}
			must(t, r.ReadFiles())
			p := mustLoad(t, r, nowhere)
			wantRights(t, p, "/nowhere",
				map[string]string{"ws": "rwd", "ws/zoë": "", "ws/zoë/a": "", "ws/zoëy": "rwd", "home": ""})
			if !p.Lookup("api.example.com").Allowed || p.Lookup("example.com").Allowed ||
				!p.File(Exec, "/nowhere/ws/a").Allowed {
				t.Error("hosts or commands differ from the clean file's")
			}
		})
	}
	for text, words := range map[string]string{"version: 1 # \xe9": "save it as UTF-8",
		strings.Repeat("#", 1<<20+1): "larger than 1 MiB"} {
		write(t, file, text)
		wantError(t, (&Spec{Policy: file}).ReadFiles(), "--policy: ", words)
	}
	wantError(t, (&Spec{Policy: file + "x"}).ReadFiles(), "--policy: ", "check the path")
}

func TestSettingsAreInherited(t *testing.T) {
	files := []string{
		"a.yaml", bare +
			"limits: {memory: 4GiB, cpu: 2, time: 1h 30m}\nnetwork: {private: true}\nenv: {set: {A: a}}\n" +
			"audit: {allowed: [read]}",
		"b.yaml", bare + "limits: {memory: 1.5 GB, cpu: 0.5, processes: 512}\nnetwork: {private: false}\n" +
			"env: {set: {A: b}}\naudit: {allowed: [exec]}",
	}
	for _, order := range []string{"a.yaml, b.yaml", "b.yaml, a.yaml"} {
		text := "version: 1\nextends: [" + order + "]\nlimits: {cpu: 8}\n"
		_, err := Parse(request(text, files...), nil)
		wantError(t, err, policyFile, "set A differently")
		r, err := Parse(request(text+"env: {set: {A: own}}", files...), nil)
		must(t, err)
		if r.Limits != (Limits{1.5e9, 8, 512, 90 * time.Minute}) || r.Private || r.SetEnv["A"] != "own" ||
			!r.Audits(Read) || !r.Audits(Exec) || r.Audits(Write) {
			t.Errorf("%s: got %+v, private %t, %v, %v", order, r.Limits, r.Private, r.SetEnv, r.Audited)
		}
	}
}

func FuzzLoad(f *testing.F) {
	for _, c := range mistakes {
		f.Add("version: 1\n" + c.text)
	}
	f.Add(bare + `files: {write: [., "~/a*"], deny: ["**/[!a]?{b,}"], except: [a]}
commands: {allow: ["{git,}", ./b]}
sockets: {allow: ["@a/*"]}
network: {allow: ["*.a.example:1-2", "udp://[::1]:*"], listen: ["*"]}
env: {drop: ["A*"], set: {B: $PRIVATE}}`)
	f.Fuzz(func(t *testing.T, text string) {
		p, _, err := load(request(text), nil, nowhere)
		if err != nil {
			if e, ok := errors.AsType[*Error](err); !ok || e.File == "" || e.Message == "" {
				t.Fatalf("%T %q is not a placed error", err, err)
			}
			return
		}
		if p.File(Write, policyFile).Allowed || p.Syscall("mount").Allowed {
			t.Error("the policy lifted agentd's own guards")
		}
		for _, d := range []Decision{p.File(Exec, "/nowhere/ws/a"), p.AbstractSocket("@a/b"),
			p.Host("a.example", netip.IPv6Loopback(), false, 1)} {
			if d.Rule == nil {
				t.Error("a decision names no rule")
			}
		}
	})
}
