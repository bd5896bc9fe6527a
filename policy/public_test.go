package policy

import (
	"testing"
	"time"
)

func TestRootReadsOnlyWhatIsPublicOfTheSystem(t *testing.T) {
	site := nowhere
	site.UID = 0
	site.Workspace = "/usr/src/nowhere"
	site.Home = "/opt/nowhere"
	p := readBack(t, mustLoad(t, request("version: 1\nfiles: {read: [/etc/nowhere/named]}"), site))
	for name, want := range map[string]bool{
		"/etc/nowhere/key": true, "/usr/nowhere": true, "/proc/slabinfo": true, "/sys/nowhere": true,
		"/etc/nowhere/named/key": false, "/usr/src/nowhere/key": false, "/opt/nowhere/.nvm/x": false,
		"/proc/12/environ": false, "/dev/null": false,
	} {
		if p.NeedsPublic(name) != want || p.ReadPrivate(name).Allowed == want || !p.MayRead(name) {
			t.Errorf("%s: must it be public? Want %v", name, want)
		}
	}
	if p.Gain(mustLoad(t, request("version: 1"), site)) == "" {
		t.Error("an allowance that lifts the rule is no gain")
	}
	if mustLoad(t, request("version: 1"), nowhere).NeedsPublic("/etc/nowhere/key") {
		t.Error("the rule holds for an ordinary user")
	}
}

func TestAReloadKeepsToWhatRootsBrokerKnows(t *testing.T) {
	site := nowhere
	site.UID = 0
	next, err := Parse(request("version: 1"), nil)
	must(t, err)
	first, err := Parse(request(bare+"files: {read: [/usr]}"), nil)
	must(t, err)
	was := next.Digests()
	was["files"] = first.Digests()["files"]
	for _, site.Since = range []time.Time{{}, time.Now()} {
		rules, _, err := mustLoad(t, request(bare), site).Reload(next, was, site)
		must(t, err)
		p, err := Compile(rules)
		must(t, err)
		if p.NeedsPublic("/etc/nowhere") == site.Since.IsZero() || p.MayRead("/etc/shadow") {
			t.Errorf("wrong rules for a sandbox that started at %v", site.Since)
		}
	}
}
