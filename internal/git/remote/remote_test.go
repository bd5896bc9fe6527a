package remote

import "testing"

func TestParse(t *testing.T) {
	for text, want := range map[string]Address{
		"https://me:pw@a.test:8443/r.git": {Scheme: HTTPS, Host: "a.test", Port: 8443, Path: "/r.git"},
		"http://[2001:db8::1]/a%20b":      {Scheme: HTTP, Host: "2001:db8::1", Path: "/a b"},
		"git@a.test:team/r.git":           {Scheme: SSH, User: "git", Host: "a.test", Path: "team/r.git"},
		"ssh://git@a.test:2222/~me/r":     {Scheme: SSH, User: "git", Host: "a.test", Port: 2222, Path: "~me/r"},
		"git://a.test/r":                  {Scheme: Git, Host: "a.test", Path: "/r"},
		"file:///srv/r":                   {Scheme: Local, Path: "/srv/r"},
		"./a:b":                           {Scheme: Local, Path: "./a:b"},
	} {
		if got, err := Parse(text); err != nil || got != want {
			t.Errorf("%s: got %+v, %v; want %+v", text, got, err, want)
		}
	}
}

// git, ssh or curl would read each of these as a program, an option or another host.
func TestUnusualAddressesAreRefused(t *testing.T) {
	for _, text := range []string{
		"", "ext::sh -c run", "helper://a.test/r", "-oProxyCommand=run:r", "ssh://-oProxyCommand=run/r", "a.test:-r",
		`https://b.test\@a.test/r`, "https://b.test#@a.test/r", "https://b.test?@a.test/r", "ssh://a.test/@[b.test]/r",
		"ssh://a.test/@%5Bb.test%5D/r", "ssh://b.test%2F@a.test/r", "https://a.test:70000/r", "~/r",
		"https://a.test/r\n", "file://a.test/r",
	} {
		if got, err := Parse(text); err == nil {
			t.Errorf("%q is taken for %+v", text, got)
		}
	}
}

func TestWithoutLogin(t *testing.T) {
	for text, want := range map[string]string{
		"https://me:p@w@a.test/r@1": "https://a.test/r@1", "git@a.test:r": "git@a.test:r",
	} {
		if got := WithoutLogin(text); got != want {
			t.Errorf("%s becomes %s", text, got)
		}
	}
}
