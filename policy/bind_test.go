package policy

import (
	"io/fs"
	"os"
	"strings"
	"testing"
)

func TestRestrictionsCoverEveryLink(t *testing.T) {
	root, site := tree(t, "ws/real/", "ws/chain -> middle", "ws/middle -> ../ws/real", "ws/dangling -> gone/key",
		"ws/loop -> pool", "ws/pool -> loop", "ws/dir -> /ws/deep/er", "ws/deep/er/", "ws/x-.pem -> cert")
	p := mustLoad(t,
		request(bare+`files: {write: [.], deny: [chain, dangling, loop, dir/key, dir/../up, "x[a-].pem"]}`), site)
	wantRights(t, p, root+"/ws", map[string]string{
		"chain": "", "middle": "", "real/a": "", "dangling": "", "gone/key": "", "loop": "", "pool": "",
		"dir/key": "", "deep/er/key": "", "deep/up": "", "cert": "", "up": "rwd", "deep/er/a": "rwd", "gone": "rwd",
	})
	if p.Remove(root+"/ws/dir", fs.ModeSymlink).Allowed {
		t.Error("the link on the way to a denied file can be removed")
	}
}

func TestAShutFolderHidesNoLink(t *testing.T) {
	root, site := tree(t, "ws/conf/a -> ../real")
	site.UID = uint32(os.Getuid())
	for pattern, mode := range map[string]fs.FileMode{"conf/a": 0o600, "conf/*": 0o300} {
		must(t, os.Chmod(root+"/ws/conf", mode))
		_, _, err := load(request(bare+"files: {write: [.], protect: ['"+pattern+"']}"), nil, site)
		must(t, os.Chmod(root+"/ws/conf", 0o755))
		wantError(t, err, policyFile, `/ws/conf" cannot be searched`)
	}
}

func TestLinkToDevNullRestrictsOnlyItself(t *testing.T) {
	root, site := tree(t)
	must(t, os.Symlink(os.DevNull, root+"/home/.bash_history"))
	p := mustLoad(t, request("version: 1\nfiles: {write: [~]}"), site)
	wantRights(t, p, "/", map[string]string{os.DevNull: "rwd", root + "/home/.bash_history": ""})
}

func TestAllowancesIgnorePlantedLinks(t *testing.T) {
	root, site := tree(t, "home/data -> /data", "home/hop -> /ws/planted", "ws/planted -> /secret",
		"home/cache -> /cache",
		"cache/planted -> /secret", "ws/open -> locked", "home/loop -> loop")
	p, warnings, err := load(request(bare+`files:
  read: [~/data, ~/hop, planted/a, ~/cache/planted, ~/loop]
  write: [., ~/cache]
  protect: [locked]
  except: [open]`), nil, site)
	must(t, err)
	wantRights(t, p, root,
		map[string]string{"data/a": "r", "cache/a": "rwd", "secret": "", "secret/a": "", "ws/locked": "r"})
	if len(warnings) != 4 || !strings.HasPrefix(warnings[0], policyFile+":4: ") ||
		!strings.Contains(warnings[0], root+"/ws/planted") {
		t.Errorf("want a placed warning for each of four links, got %q", warnings)
	}
}

func TestWildcardsInTheSiteAreLiteral(t *testing.T) {
	for _, name := range []string{"*", "a?", "[!a]", "{a,ab}", `a\b`, "**", "$a ~"} {
		root, site := tree(t, name+"/x.pem -> cert", "link -> "+name)
		site.Workspace = root + "/link"
		p := mustLoad(t, request(bare+`files: {write: [.], deny: ["*.pem"]}`), site)
		wantRights(t, p, root, map[string]string{name + "/a": "rwd", name + "/y.pem": "", name + "/cert": "", "a": "",
			"ab": "", "b": ""})
	}
}

func TestWorkspaceMustBeAbsolute(t *testing.T) {
	_, _, err := load(&Spec{}, nil, Site{})
	wantError(t, err, "--workspace: ", "absolute")
}

func TestRestrictionsCoverBothHomes(t *testing.T) {
	site := nowhere
	site.Home = "/nowhere/other"
	p := mustLoad(t, request(bare+"files: {read: [/nowhere], write: [~/a], deny: [~/key]}"), site)
	wantRights(t, p, "/nowhere", map[string]string{"other/key": "", "home/key": "", "other/a": "rwd", "home/a": "r"})
}

func TestCommandLinks(t *testing.T) {
	root, site := tree(t, "bin/tool3.1", "bin/tool -> tool3.1", "bin/tools -> .", "bin/other",
		"ws/planted -> /bin/other")
	site.Env, site.Client = map[string]string{"PATH": root + "/bin:" + root + "/ws"}, "/nowhere/agentctl"
	p := mustLoad(t, request(bare+"files: {read: [..]}\ncommands: {allow: [tool, tools, planted]}"), site)
	for name, want := range map[string]bool{root + "/bin/tool3.1": true, root + "/bin/other": false,
		site.Client: true, "/nowhere/tool": false, "": false} {
		if got := p.File(Exec, name).Allowed; got != want {
			t.Errorf("%q: got %t, want %t", name, got, want)
		}
	}
}

func TestGuardsCannotBeLifted(t *testing.T) {
	const file = "/dev/shm/nowhere/policy.yaml"
	site := nowhere
	site.Internal = []string{"/nowhere/state"}
	r := &Spec{Policy: file, Files: map[string]string{file: "version: 1\nfiles: {write: [/], except: [/]}"}}
	wantRights(t, mustLoad(t, r, site), "/",
		map[string]string{file: "r", "sys/fs": "r", "nowhere/state/a": "", "nowhere/home/.ssh": "rwd"})
}

func TestCAFiles(t *testing.T) {
	root, site := tree(t, "ca.pem", "certs/", "other/", "up -> /")
	site.Env = SiteVariables([]string{
		"SSL_CERT_FILE=" + root + "/ca.pem", "PIP_CERT=" + root + "/other",
		"SSL_CERT_DIR=" +
			strings.Join([]string{root + "/certs", "/", root + "/certs/..", root + "/up", root + "/home/"}, ":"),
	})
	p := mustLoad(t, request(bare+"files: {read: [$CA_FILES]}"), site)
	wantRights(t, p, root, map[string]string{"ca.pem": "r", "certs/a": "r", "other": "", "home": ""})
}
