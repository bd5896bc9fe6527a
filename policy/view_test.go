package policy

import (
	"os"
	"reflect"
	"strings"
	"testing"
)

// viewed loads a policy in which ~/s is scratch and ~/c a cache, and returns its view with ~ for the home folder.
func viewed(t *testing.T, files string, entries ...string) (*Policy, View, Site) {
	t.Helper()
	_, site := tree(t, append([]string{"home/s/", "home/c/"}, entries...)...)
	site.View, site.UID = ViewOwn, uint32(os.Getuid())
	p := mustLoad(t, request(bare+"files: {scratch: [~/s], cache: [~/c], "+files+"}"), site)
	view := p.View()
	short := func(name *string) { *name = strings.Replace(*name, site.Home, "~", 1) }
	for i := range view.Covers {
		short(&view.Covers[i].Path)
		for j := range view.Covers[i].Shows {
			short(&view.Covers[i].Shows[j])
		}
	}
	for i := range view.Real {
		short(&view.Real[i].Pattern)
	}
	return p, view, site
}

func TestAllowancesDecideWhatIsRealAndWhatShows(t *testing.T) {
	cache := func(shows ...string) Cover { return Cover{FilesCache, "~/c", shows} }
	scratch := func(shows ...string) Cover { return Cover{FilesScratch, "~/s", shows} }
	for files, want := range map[string]View{
		"":                 {Covers: []Cover{cache(), scratch()}},
		"read: [~/c/a]":    {Covers: []Cover{cache("~/c/a"), scratch()}},
		"read: ['~']":      {Covers: []Cover{cache("~/c"), scratch("~/s")}},
		"read: [~/c/a/f]":  {Covers: []Cover{cache(), scratch()}, Real: []Real{{"~/c/a/f", false}}},
		"write: [~/c/a]":   {Covers: []Cover{cache(), scratch()}, Real: []Real{{"~/c/a", true}}},
		"read: [~/s/a]":    {Covers: []Cover{cache(), scratch()}, Real: []Real{{"~/s/a", false}}},
		"write: [~/s/a/f]": {Covers: []Cover{cache(), scratch()}, Real: []Real{{"~/s/a", false}, {"~/s/a/f", true}}},
		"write: [~/s]":     {Covers: []Cover{cache()}},
		"write: [~/s/new]": {Covers: []Cover{cache()}},
	} {
		if _, got, _ := viewed(t, files, "home/c/a/f", "home/s/a/f"); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", files, got, want)
		}
	}
}

func TestARealPathGetsNoRightFromItsCover(t *testing.T) {
	p, _, site := viewed(t, "read: [~/s/a], write: [~/s/b/f], deny: [~/s/no]", "home/s/a/", "home/s/b/f")
	wantRights(t, p, site.Home, map[string]string{
		"s/any": "rwd", "s/a/f": "r", "s/b/f": "rwd", "s/b/other": "", "s/no": "", "c/any": "rwd",
	})
	for name, want := range map[string]bool{"s": true, "s/any": true, "s/a": false, "s/b/other": false, "x": false} {
		if got := p.Covered(site.Home + "/" + name); got != want {
			t.Errorf("%s: covered is %t", name, got)
		}
	}
}

func TestAStoresCredentialsAreDeniedOnlyWhereTheyCouldShow(t *testing.T) {
	_, site := tree(t, "home/.cargo/credentials.toml", "home/.cargo/registry/")
	site.View, site.UID = ViewOwn, uint32(os.Getuid())
	store := site.Home + "/.cargo"
	if p := mustLoad(t, &Spec{}, site); !p.Throughout(Read, store) {
		t.Error("the default profile hides a file in the store, which would trap every read")
	}
	for _, wider := range []string{store, store + "/credentials.toml", site.Home} {
		if p := mustLoad(t, &Spec{AllowRead: []string{wider}}, site); p.MayRead(store + "/credentials.toml") {
			t.Errorf("allowing %s uncovers the credentials", wider)
		}
	}
}

func TestWithoutAViewOnlyWhatShowsOfACacheIsShared(t *testing.T) {
	_, site := tree(t, "home/c/a/", "home/c/b/")
	site.View = ViewOwn
	p := mustLoad(t, request(bare+"view: shared\nfiles: {cache: [~/c], read: [~/c/a]}"), site)
	wantRights(t, p, site.Home, map[string]string{"c/a/f": "rwd", "c/b/f": "", "c/new": ""})
	if view := p.View(); view.Covers != nil {
		t.Errorf("got %+v", view)
	}
}

func TestTheMoreCarefulViewIsInherited(t *testing.T) {
	files := []string{"own.yaml", bare + "view: own", "shared.yaml", bare + "view: shared", "silent.yaml", bare}
	for text, want := range map[string]bool{
		"extends: [shared.yaml, silent.yaml]": true,
		"extends: [shared.yaml, own.yaml]":    false,
		"extends: [own.yaml, shared.yaml]":    false,
		"extends: [own.yaml]\nview: shared":   true,
	} {
		if p := mustLoad(t, request("version: 1\n"+text, files...), nowhere); p.SharedView != want {
			t.Errorf("%q: shared is %t", text, p.SharedView)
		}
	}
}

func TestACoverThatCannotBeIsRefused(t *testing.T) {
	_, site := tree(t, "home/file")
	site.View = ViewOwn
	for text, words := range map[string]string{
		"view: none":                   "unknown value",
		"files: {scratch: [~/a*]}":     "has a wildcard",
		"files: {cache: [~/file]}":     "is not a folder",
		"files: {cache: [.]}":          "would be lost",
		"files: {scratch: [/]}":        "no program could run",
		"files: {scratch: [./absent]}": "makes nothing in the workspace",
	} {
		_, _, err := load(request(bare+text), nil, site)
		wantError(t, err, policyFile+":3", words)
	}
}

func TestATemporaryFolderThatTheSandboxLacksBecomesItsOwn(t *testing.T) {
	root, site := tree(t, "home/tmp/", "ws/tmp/")
	site.View = ViewOwn
	for dir, want := range map[string]string{
		root + "/home/tmp": "/tmp", "/tmp/user/1000": "/tmp", root + "/ws/tmp": "",
	} {
		site.Env = SiteVariables([]string{"TMPDIR=" + dir})
		if got := mustLoad(t, &Spec{}, site).SetEnv["TMPDIR"]; got != want {
			t.Errorf("%s becomes %q, want %q", dir, got, want)
		}
	}
}
