package logins

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestALoginKnowsTheRegistriesBeneathIt(t *testing.T) {
	home := t.TempDir()
	const text = "registry=https://a.test/x/y/\n@s:registry=https://b.test/\n//a.test/:_authToken=t\n"
	if err := os.WriteFile(home+"/.npmrc", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	got := User{Home: home}.Find().Logins
	if len(got) != 1 || got[0].Protocol != Npm || !slices.Equal(got[0].Registries, []string{"https://a.test/x/y/"}) {
		t.Errorf("got %+v", got)
	}
}

func TestLoginsAreFound(t *testing.T) {
	const netrc = "# old\nmacdef init\nmachine a.test login no password no\n\n" +
		"machine other.test login no password no\nmachine a.test\n  login dev\n  password pw\n" +
		"default login no password no\n"
	login := " Authorization: " + Basic("dev", "pw")
	env := map[string]string{"SET": "from-env", "UV_INDEX_MY_OWN_USERNAME": "dev", "UV_INDEX_MY_OWN_PASSWORD": "pw"}
	for name, test := range map[string]struct {
		files map[string]string
		want  []string
	}{
		"nothing": {map[string]string{".npmrc": "registry=https://a.test/", ".netrc": netrc}, nil},
		"npm": {map[string]string{".npmrc": "registry=http://a.test/\n" +
			"//a.test/:_authToken=old\n//a.test/:_authToken=t\n" +
			"//b.test:8/x/:_authToken=${SET}\n//c.test/:_authToken=${UNSET}\n" +
			"//d.test/:username=dev\n//d.test/:_password=\"cHc=\"\n@s:registry=https://dev:pw@e.test/n\n"}, []string{
			"https://e.test/n" + login, "http://a.test/ Authorization: Bearer t",
			"https://b.test:8/x/ Authorization: Bearer from-env", "https://d.test/" + login,
		}},
		"old npm": {
			map[string]string{".npmrc": "_auth=ZGV2OnB3\nregistry=https://a.test/n\n"},
			[]string{"https://a.test/n" + login},
		},
		"yarn": {map[string]string{".yarnrc.yml": "npmScopes:\n" +
			"  s: {npmRegistryServer: 'https://a.test', npmAuthToken: t}\n" +
			"npmRegistries:\n  //b.test/n: {npmAuthIdent: 'dev:pw'}\n"}, []string{
			"https://a.test Authorization: Bearer t", "https://b.test/n" + login,
		}},
		"pip": {map[string]string{".netrc": netrc, ".config/pip/pip.conf": "[global]\n" +
			"index_url = https://dev:p%77@b.test/team/simple/\n" +
			"extra-index-url =\n  https://a.test/x\n  https://c.test\n",
		}, []string{"https://b.test/team/" + login, "https://a.test/x" + login}},
		"uv": {map[string]string{".config/uv/uv.toml": "[[index]]\nname = 'my-own'\nurl = 'https://b.test/simple'\n"},
			[]string{"https://b.test/" + login}},
		"go": {map[string]string{".netrc": netrc, ".config/go/env": "GOPROXY=http://a.test/x|a.test/go,direct\n"},
			[]string{"https://a.test/go" + login}},
		"cargo": {map[string]string{
			".cargo/config.toml": "[registries]\na.index = 'sparse+https://a.test/i/'\n" +
				"b.index = 'https://b.test/git'\n",
			".cargo/credentials.toml": "registry.token = 'no'\nregistries.a.token = 't'\nregistries.b.token = 'no'\n",
		}, []string{"https://a.test/i/ Authorization: t"}},
		"maven": {map[string]string{".m2/settings.xml": `<settings><servers>
			<server><id>a</id><username>dev</username><password>pw</password></server>
			<server><id>b</id><configuration><httpHeaders><property><name>Private-Token</name><value>${env.SET}</value>
			</property></httpHeaders></configuration></server>
			<server><id>c</id><username>dev</username><password>{encrypted}</password></server></servers>
			<mirrors><mirror><id>a</id><url>https://a.test/m</url></mirror>
			<mirror><id>c</id><url>https://c.test/m</url></mirror></mirrors>
			<profiles><profile><repositories><repository><id>b</id><url>https://b.test/m</url></repository>
			</repositories></profile></profiles></settings>`,
		}, []string{"https://a.test/m" + login, "https://b.test/m Private-Token: from-env"}},
		"gradle": {map[string]string{".gradle/gradle.properties": "aUrl=https\\://a.test/m\n" +
			"aUsername=dev\naPassword=pw\nbUrl=https://b.test\ncPassword=no\n"}, []string{"https://a.test/m" + login}},
	} {
		for _, saved := range []func(string) string{
			func(text string) string { return text },
			func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		} {
			home := t.TempDir()
			for file, text := range test.files {
				file = filepath.Join(home, file)
				err := os.MkdirAll(filepath.Dir(file), 0o700)
				if err := errors.Join(err, os.WriteFile(file, []byte(saved(text)), 0o600)); err != nil {
					t.Fatal(err)
				}
			}
			var got []string
			for _, l := range (User{Home: home, Env: env}).Find().Logins {
				got = append(got, l.URL+" "+l.Header+": "+l.Value)
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("%s: got %q, want %q", name, got, test.want)
			}
		}
	}
}
