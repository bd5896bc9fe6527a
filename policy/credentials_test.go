package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func credentialRequest(text string) *Spec {
	return &Spec{Policy: "/p.yaml", Files: map[string]string{"/p.yaml": "version: 1\n" + text}}
}

func TestMistakesInCredentials(t *testing.T) {
	const good = "env: T, url_env: U, host: a.test, header: 'K: {}'"
	for entry, want := range map[string]string{
		"env: T":                            "needs env, host",
		"env: A B":                          "not a variable's name",
		"host: '*.a.test'":                  "not one host",
		"host: 10.0.0.0/8":                  "not one host",
		"host: 'https://a.test'":            "is a URL",
		"header: 'K: hunter2'":              "one {}",
		"header: 'Host: {}'":                "steers",
		"file: token":                       "relative",
		"methods: [TRACE]":                  "not one of",
		"methods: []":                       "is empty",
		"paths: ":                           "is empty",
		"paths: [/a/../b]":                  "plain path",
		"paths: ['/a/**']":                  "plain path",
		good + ", lifetime: 5":              "not a time",
		good + ", lifetime: 5m":             "cannot be read again",
		good + ", file: /a, command: [b]":   "both",
		good + ", file: /a, optional: true": "can be optional",
		good + ", command: [./a]":           "does not run in the workspace",
		good + "}, {" + good:                "twice",
		good + "}, {" + strings.Replace(good, "T", "S", 1): "in use", strings.Replace(good, "U", "T", 1): "in use",
	} {
		_, err := Parse(credentialRequest("credentials: [{"+entry+"}]"), nil)
		if said := fmt.Sprint(err); !strings.HasPrefix(said, "/p.yaml:2: ") || !strings.Contains(said, want) ||
			strings.Contains(said, "hunter2") {
			t.Errorf("%s: %v; want %q", entry, err, want)
		}
	}
	if _, err := Parse(&Spec{}, credentialRequest("credentials: [{"+good+"}]")); !strings.Contains(fmt.Sprint(err),
		"can only restrict") {
		t.Errorf("in a baseline: %v", err)
	}
}

func TestTheProxyIsBoundByTheBaselineAlone(t *testing.T) {
	own := "extends: [claude]\nnetwork: {deny: [a.test]}\n" +
		"credentials: [{env: ANTHROPIC_API_KEY, url_env: ANTHROPIC_BASE_URL, host: A.test., header: 'K: {}'}]"
	rules, err := Parse(credentialRequest(own), credentialRequest("network: {deny: [10.1.0.0/16], ask: [10.2.0.0/16]}"))
	must(t, err)
	isAnother := func(c Credential) bool { return c.Env != "ANTHROPIC_API_KEY" }
	rules.Credentials = slices.DeleteFunc(rules.Credentials, isAnother)
	if len(rules.Credentials) != 1 || rules.Credentials[0].Address() != "a.test:443" {
		t.Fatalf("the profile's credential was not replaced: %+v", rules.Credentials)
	}
	p, err := Compile(rules.ProxyRules(rules.Credentials[0]))
	must(t, err)
	for addr, want := range map[string]bool{"10.0.0.1": true, "10.1.0.1": false, "10.2.0.1": false,
		"169.254.169.254": false} {
		if d := p.Host("a.test", netip.MustParseAddr(addr), false, 443); d.Allowed != want {
			t.Errorf("%s: %+v", addr, d)
		}
	}
}
