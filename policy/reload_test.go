package policy

import (
	"os"
	"testing"
	"time"
)

func digestsOf(t *testing.T, r *Spec) Digests {
	t.Helper()
	rules, err := Parse(r, nil)
	must(t, err)
	return rules.Digests()
}

func TestReloadKeepsGitPlacesThatWereHidden(t *testing.T) {
	root, site := tree(t, "ws/.git/modules/a/config", "ws/.git/modules/b/config")
	site.View = ViewShared
	p := mustLoad(t, base, site)
	must(t, os.RemoveAll(root+"/ws/.git/modules"))
	next, err := Parse(request("version: 1\nextends: [base]\nfiles: {except: [./.git/modules/b]}\n"), nil)
	must(t, err)
	rules, _, err := p.Reload(next, digestsOf(t, base), site)
	must(t, err)
	p, err = Compile(rules)
	must(t, err)
	wantGuards(t, p, root+"/ws/.git/modules",
		map[string]string{"a/config": "judged", "a/hooks/x": "hook", "a/index": "", "b/config": ""})
}

func TestReloadKeepsWhatALinkLedTo(t *testing.T) {
	root, site := tree(t, "ws/conf/a -> ../one", "ws/conf/b -> ../two")
	const start = "version: 1\nextends: [base]\n"
	first := request(start + "files: {protect: [./conf/a, ./conf/b]}\n")
	p := mustLoad(t, first, site)
	must(t, os.RemoveAll(root+"/ws/conf"))
	next, err := Parse(&Spec{Policy: "/nowhere/next.yaml",
		Files: map[string]string{"/nowhere/next.yaml": start + "files: {protect: [./conf/a]}\n"}}, nil)
	must(t, err)
	rules, _, err := p.Reload(next, digestsOf(t, first), site)
	must(t, err)
	p, err = Compile(rules)
	must(t, err)
	wantRights(t, p, root+"/ws", map[string]string{"one": "r", "two": "rwd"})
}

func TestGrantFollowsOnlyLinksFromBeforeTheStart(t *testing.T) {
	root, site := tree(t, "home/link -> /data", "data/")
	site.UID = uint32(os.Getuid())
	p, grant := mustLoad(t, base, site), Grant{Write: []string{"~/link"}}
	site.Started = time.Now().Add(time.Minute)
	granted, err := p.Grant(grant, site, time.Time{})
	must(t, err)
	wantRights(t, granted, root, map[string]string{"data/a": "rwd"})

	site.Started = time.Now().Add(-time.Minute)
	_, err = p.Grant(grant, site, time.Time{})
	wantError(t, err, "grant:", "the sandbox could have made")
}

func TestGrantOfAMissingPrivateFolder(t *testing.T) {
	_, site := tree(t)
	_, err := mustLoad(t, base, site).Grant(Grant{Write: []string{"$PRIVATE/a"}}, site, time.Time{})
	wantError(t, err, "grant:", "without a $PRIVATE folder")
}
