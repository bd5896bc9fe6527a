package policy

import "testing"

func TestPnpmIsToldItsStore(t *testing.T) {
	const store = ".local/share/pnpm/store"
	for name, c := range map[string]struct {
		entries []string
		view    ViewMode
		told    bool
	}{
		"a new project": {[]string{store + "/"}, ViewOwn, true},
		"npm's project": {[]string{store + "/", "app/package-lock.json"}, ViewOwn, false},
		"pnpm's beneath npm's": {
			[]string{store + "/", "app/package-lock.json", "app/web/pnpm-lock.yaml"}, ViewOwn, true,
		},
		"no view": {[]string{store + "/"}, ViewShared, false},
	} {
		site := livedIn(t, "", append(c.entries, "app/README")...)
		site.Workspace = site.Home + "/app"
		site.View = c.view
		p := mustLoadAtHome(t, request("version: 1\n"), site)
		if told := p.SetEnv["npm_config_store_dir"] == site.Home+"/"+store; told != c.told {
			t.Errorf("%s: the variables are %v", name, p.SetEnv)
		}
	}
}

func TestThePolicysOwnVariableIsKept(t *testing.T) {
	site := livedIn(t, "", ".local/share/pnpm/store/")
	p := mustLoadAtHome(t, request("version: 1\nenv: {set: {npm_config_store_dir: .store}}\n"), site)
	if got := p.SetEnv["npm_config_store_dir"]; got != ".store" {
		t.Errorf("got %q", got)
	}
}
