package policy

import (
	"os"
	"testing"
	"time"
)

func TestBaselineCannotBeLifted(t *testing.T) {
	file := t.TempDir() + "/baseline.yaml"
	write(t, file, `version: 1
files: {deny: [/**/vault], except: [/nowhere/vault/open]}
network: {deny: [a.example], private: false}
commands: {deny: [terraform]}
syscalls: {deny: [uname]}
env: {drop: [A, B]}
audit: {allowed: [read]}
limits: {cpu: 2, time: 1h}`)
	baseline, err := ReadBaseline(file)
	must(t, err)
	r := request(`version: 1
extends: [` + file + `]
files: {write: [/nowhere], except: [/]}
network: {allow: [a.example], private: true}
commands: {allow: [terraform]}
env: {keep: [A], set: {B: b}}
audit: {allowed: []}
limits: {cpu: 8, time: 1m}`)
	r.Files[file] = bare // a user may send any text under the baseline's name
	p, _, err := load(r, baseline, nowhere)
	must(t, err)
	wantRights(t, p, "/nowhere", map[string]string{"ws/vault/a": "", "vault/open": "rwd", "ws/a": "rwd"})
	for want, d := range map[string]Decision{
		"baseline:files.deny[/**/vault]":    p.File(Read, "/nowhere/vault"),
		"baseline:network.deny[a.example]":  p.Lookup("a.example"),
		"baseline:commands.deny[terraform]": p.File(Exec, "/nowhere/terraform"),
		"baseline:syscalls.deny[uname]":     p.Syscall("uname"),
	} {
		if d.Allowed || d.Rule.Name != want {
			t.Errorf("got %t by %s, want a refusal by %s", d.Allowed, d.Rule.Name, want)
		}
	}
	if kept, _ := p.Environ([]string{"A=a"}); len(kept) > 0 || p.Private || !p.Audits(Read) ||
		p.Limits != (Limits{CPU: 2, Time: time.Minute}) {
		t.Errorf("got %q, private %t, %v, %+v", kept, p.Private, p.Audited, p.Limits)
	}
	_, err = Parse(request("version: 1\nsyscalls: {allow: [uname]}"), baseline)
	wantError(t, err, policyFile+":2: ", "baseline:syscalls.deny[uname]")
}

func TestUserCannotSteerABaselineException(t *testing.T) {
	root, site := tree(t, "home/open -> /vault/a")
	if os.Getuid() == 0 {
		must(t, os.Lchown(root+"/home/open", 1000, 1000))
	}
	site.Home = root + "/vault"
	baseline := request("version: 1\nfiles: {deny: [" + root + "/vault], except: [~/open]}")
	p, _, err := load(request(bare+"files: {read: [..]}"), baseline, site)
	must(t, err)
	wantRights(t, p, root, map[string]string{"vault/a": "", "vault/open": "", "home/open": "r"})
}

func TestBaselineOnlyRestricts(t *testing.T) {
	for text, words := range map[string]string{
		"files: {read: [/a]}":      "can only restrict",
		"extends: [default]":       "can only restrict",
		"env: {set: {A: a}}":       "can only restrict",
		"network: {private: true}": "can only restrict",
		"files: {deny: [./a]}":     "is relative",
	} {
		_, err := Parse(&Spec{}, request("version: 1\n"+text))
		wantError(t, err, "", words)
	}
}

func TestBaselineBindsWhatWorksOutside(t *testing.T) {
	root, site := tree(t, "vault/key", "open/key", "open/link -> /vault/key")
	credential := func(more string) string {
		return "credentials: [{env: K, url_env: U, host: a.example, header: 'K: {}', " + more + "}]"
	}
	baseline := request("version: 1\ntools: none\nfiles: {deny: [" + root + "/vault]}")
	for text, words := range map[string]string{
		"tools: {t: {command: [cat]}}":             "baseline has tools: none",
		credential("command: [cat]"):               "baseline has tools: none",
		credential("file: " + root + "/vault/key"): "baseline:files.deny",
		credential("file: " + root + "/open/link"): "baseline:files.deny",
		credential("file: " + root + "/open/key"):  "",
		credential("optional: true"):               "",
	} {
		_, _, err := load(request("version: 1\n"+text), nil, site)
		must(t, err)
		_, _, err = load(request("version: 1\n"+text), baseline, site)
		if words == "" {
			must(t, err)
		} else {
			wantError(t, err, policyFile+":2: ", words)
		}
	}
}
