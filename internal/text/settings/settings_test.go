package settings

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// Each secret in the samples has this in it.
const marker = "HUSH"

var formats = []Format{
	Git, Signers, Plain, Certificates, Npm, Yarn1, Yarn, Pnpm, Pip, UV, Cargo, Maven, Gradle, GradleScript, GH, Go,
}

func sample(t testing.TB, name string) []byte {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func mustStrip(t *testing.T, format Format, text []byte) Copy {
	t.Helper()
	made, err := Strip(format, text, Options{})
	if err != nil {
		t.Fatalf("%s: %v, in:\n%s", format, err, text)
	}
	return made
}

func TestCopiesKeepAllButTheSecrets(t *testing.T) {
	for _, format := range formats {
		original, want := sample(t, string(format)), sample(t, string(format)+".copy")
		wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(original)
		for how, text := range map[string][]byte{
			"as it is": original, "with CRLF": bytes.ReplaceAll(original, []byte("\n"), []byte("\r\n")),
			"with a byte order mark": append([]byte("\ufeff"), original...), "in UTF-16": wide,
		} {
			made := mustStrip(t, format, text)
			got := bytes.ReplaceAll(made.Text, []byte("\r"), nil)
			if !bytes.Equal(got, want) || bytes.Contains(got, []byte(marker)) {
				t.Errorf("%s %s became:\n%s", format, how, got)
			}
			if made.HadSecret != bytes.Contains(original, []byte(marker)) {
				t.Errorf("%s %s: HadSecret is %v", format, how, made.HadSecret)
			}
		}
	}
}

func TestWhatCountsAsASecret(t *testing.T) {
	for _, c := range []struct {
		format Format
		text   string
		secret bool
	}{
		{Npm, "# my registry\nregistry=https://r.test:8443/@a/b\nalways-auth=true\nkeyfile=/k.pem", false},
		{Npm, "//r.test/:_authToken=${NPM_TOKEN}", false},
		{Npm, "//r.test/:_authToken=${NPM_TOKEN:-HUSH}", true},
		{Npm, "; //r.test/:_authToken=HUSH", true},
		{Npm, "registry=https://me:HUSH#more@r.test/", true},
		{Npm, "registry=https://me:HUSH/more@r.test/", true},
		{Npm, "registry=https://me:a@HUSH@r.test/", true},
		{Npm, "HUSH0123456789abcdefghij", true},
		{Yarn1, `"_authToken" "HUSH"`, true},
		{Yarn, "a: b\n---\nnpmAuthToken: HUSH", true},
		{Git, "[user]\nsigningKey = 0123456789ABCDEF0123\n[credential]\nhelper = !gh auth git-credential", false},
		{Git, "[url \"ssh://git@h.test/\"]\ninsteadOf = git@h.test:\n[alias]\nlogin = status", false},
		{Git, "[url \"https://a.test/\"]\ninsteadOf = x,https://me:HUSH@a.test/", true},
		{Git, "[credential]\nhelper = !aws codecommit credential-helper $@\nazreposCredentialType = oauth", false},
		{Git, "[credential]\nhelper = \"!f() { echo username=me; echo password=$TOKEN; }; f\"", false},
		{Git, "[credential]\nhelper = \"!f() { P=HUSH; echo password=$P; }; f\"", true},
		{Git, "[credential \"https://me@h.test\"]\nusername = me\n[http]\nsslKey = ~/me.pem", false},
		{Git, "[url \"https://HUSH0123456789abc@h.test/\"]\ninsteadOf = h:", true},
		{Git, "[core]\nsshCommand = ssh -o PasswordAuthentication=no", false},
		{Git, "[alias]\npr = !curl -H 'Authorization: token $TOKEN' https://h.test/", false},
		{Git, "[alias]\npr = !TOKEN=${TOKEN:-HUSH} pr", true},
		{Git, "# From https://h.test/me/0123456789abcdef0123456789\n# signingKey = 0123456789ABCDEF0123", false},
		{Git, "# Credentials: see the other file", false},
		{Git, "# password: HUSH", true},
		{Git, "[github]\n# token = YOUR_TOKEN_HERE\ntoken = your-token", false},
		{Git, "# token = YOUR_TOKEN_HERE, password = HUSH", true},
		{Git, "[github]\ntoken = !pass show gh", false},
		{Git, "[github]\ntoken = !pass show gh | head -n1", false},
		{Git, "[github]\ntoken = !cat $HOME/.gh-token", false},
		{Git, "[github]\ntoken = !gpg -dq ~/gh.gpg 2>/dev/null", false},
		{Git, "[tool]\nuuid = 0b7e6c1a-3f52-4d19-9c7e-5a2f81d04b36", false},
		{Git, "[github]\ntoken = !echo HUSH", true},
		{Git, "[sendemail]\nsmtpPass = !pass show mail || echo HUSH", true},
		{Git, "# your_password = HUSH", true},
		{Git, "[maps]\nandroid = 0b7e6c1a-3f52-4d19-9c7e-5a2f81d04b36", true},
		{Gradle, "MAPS_KEY_ANDROID=0b7e6c1a-3f52-4d19-9c7e-5a2f81d04b36", true},
		{Git, "[secrets]\nallowed = AKIAIOSFODNN7EXAMPLE\nallowed = wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", false},
		{Git, "[tool]\nmachineId = 0b7e6c1a-3f52-4d19-9c7e-5a2f81d04b36", false},
		{Pip, "[global]\nextra-index-url = https://a.test/,https://me:HUSH@b.test/", true},
		{Pip, "[global]\nkeyring-provider = subprocess", false},
		{Cargo, "[registries.secret-project]\nindex = 'sparse+https://r.test/'", false},
		{Cargo, "a = [\n# token = 'HUSH'\n]", true},
		{Maven, "<settings><!-- <password>HUSH</password> --></settings>", true},
		{Gradle, "compat=v1\norg.gradle.jvmargs=-Xmx2g -Dfile.encoding=UTF-8", false},
		{GradleScript, "credentials { password 'HUSH' }", true},
		{GradleScript, `password = System.getenv("X") ?: "HUSH"`, true},
		{GradleScript, `credentials.setPassword("HUSH")`, true},
		{Plain, "-----BEGIN OPENSSH PRIVATE KEY-----\nHUSH\n", true},
	} {
		made, _ := Strip(c.format, []byte(c.text), Options{})
		if made.HadSecret != c.secret || bytes.Contains(made.Text, []byte(marker)) {
			t.Errorf("%s %q: HadSecret is %v, and the copy %q", c.format, c.text, made.HadSecret, made.Text)
		}
	}
}

func TestFreeNamesKeepOnlyWhatIsKnownToBeHarmless(t *testing.T) {
	inProfile := func(text string) string {
		return "<settings><profiles><profile><properties>" + text + "</properties></profile></profiles></settings>"
	}
	// Each value has KEPT in it or in its name, or else is the marker.
	for format, text := range map[Format]string{
		Gradle: "nexus=HUSH\norg.gradle.project.db=HUSH\nsystemProp.db=HUSH\norg.gradle.console=KEPT\n" +
			"org.gradle.jvmargs=-XX:+KEPT -Ddb=HUSH -Duser.language=KEPT -Dkeypass='a HUSH' -Djava.x=\"a KEPT\"\n" +
			"kotlin.code.style=KEPT\nsystemProp.https.proxyHost=KEPT\nnexusUser=KEPT\nsdk=/opt/KEPT\nguava=1.2-KEPT\n" +
			"db=jdbc:h2://h.test/KEPT\nKEPT=true\nchatWebhookUrl=https://h.test/HUSH\n" +
			"systemProp.KEPT.trustStorePassword=changeit",
		Maven: inProfile("<db>HUSH</db><maven.compiler.release>KEPT</maven.compiler.release><env>KEPT</env>" +
			"<altDeploymentRepository>a::https://h.test/KEPT</altDeploymentRepository><a>${user.home}/KEPT</a>"),
		Npm: "fontawesome=HUSH\nloglevel=KEPT\nnode-linker=KEPT\npublic-hoist-pattern[]=KEPT\n" +
			"sass_binary_site=https://h.test/KEPT\nfetch-retry-maxtimeout=KEPT",
		Cargo: "[env]\nDB = 'HUSH'\nRUST_LOG = 'KEPT'\nCC_wasm32 = 'KEPT'\n[build]\nrustc-wrapper = 'KEPT'",
		Git:   "[jira]\ndev = HUSH\nuser = KEPT\n[merge]\nconflictStyle = KEPT\n[delta]\nfeatures = KEPT",
	} {
		made := mustStrip(t, format, []byte(text))
		got := string(made.Text)
		kept := strings.Count(got, "KEPT") - strings.Count(got, "KEPT=agentd") - strings.Count(got, "Password=agentd")
		if strings.Contains(got, marker) || kept != strings.Count(text, "KEPT") || len(made.Withheld) == 0 {
			t.Errorf("%s withholds %q, and became:\n%s", format, made.Withheld, got)
		}
	}
}

func TestASecretsVariableStaysOnlyIfTheSandboxHasIt(t *testing.T) {
	options := Options{HasVariable: func(name string) bool { return name == "KEPT" }}
	made, _ := Strip(Npm, []byte("//a.test/:_authToken=${KEPT}\n//b.test/:_authToken=${DROPPED}\n"), options)
	if got := string(made.Text); got != "//a.test/:_authToken=${KEPT}\n" {
		t.Errorf("got %q", got)
	}
}

func TestAFileThatCannotBeCopiedShowsOnlyTheCause(t *testing.T) {
	for _, c := range []struct {
		format      Format
		text, cause string
	}{
		{Git, "[a]\nb = c\ntoken = \"HUSH\n", "line 3"},
		{Npm, "_auth=HUSH\x00", "not text"},
		{Npm, "_auth=HUSH\n" + strings.Repeat("#", MaxSize), "larger"},
		{Yarn1, "a b\n_auth \"HUSH", "line 2"},
		{Yarn, "a: b\nc: *HUSH", "line"},
		{Yarn, "a: &a [*a, *a]", "deeply"},
		{Pip, "[global]\nhttps://me:HUSH@r.test/", "line 2"},
		{UV, "a = 1\nb = HUSH\nc = 2", "line 2"},
		{Cargo, "a = " + strings.Repeat("[", MaxSize/2), "line 1"},
		{Maven, "<settings>\n<password>HUSH</settings>", "line 2"},
		{Maven, strings.Repeat("<a>", MaxSize/4), "deeply"},
	} {
		made, err := Strip(c.format, []byte(c.text), Options{})
		if err == nil || !strings.Contains(err.Error(), c.cause) || !bytes.Contains(made.Text, []byte(err.Error())) ||
			bytes.Contains(made.Text, []byte(marker)) {
			t.Errorf("%s %.40q: got %v and %q", c.format, c.text, err, made.Text)
		}
		namesRegistry := func(e Entry) bool { return strings.Contains(e.Value, ".invalid/") }
		if c.format != Git && !slices.ContainsFunc(mustStrip(t, c.format, made.Text).Entries, namesRegistry) {
			t.Errorf("%s would fall back to the public registry with %q", c.format, made.Text)
		}
	}
}

func TestEntriesHoldTheOriginal(t *testing.T) {
	for format, want := range map[Format]Entry{
		Npm:   {[]string{"//r.test/:_authToken"}, "HUSH-1"},
		UV:    {[]string{"index", "1", "url"}, "https://me:HUSH@b.test/simple"},
		Maven: {[]string{"servers", "server", "0", "password"}, "HUSH&1"},
	} {
		entries := mustStrip(t, format, sample(t, string(format))).Entries
		if !slices.ContainsFunc(entries, func(e Entry) bool { return reflect.DeepEqual(e, want) }) {
			t.Errorf("%s: no %v in %v", format, want, entries)
		}
	}
}

func TestGitsSettingsNameFiles(t *testing.T) {
	var got []File
	for _, named := range mustStrip(t, Git, sample(t, "git")).Named {
		if file, ok := named.File("/home/u", "/home/u/.config/git/config"); ok {
			got = append(got, file)
		}
	}
	want := []File{
		{"/home/u/.ignore", Plain, false}, {"/home/u/hooks", "", true}, {"/home/u/.config/git/work", Git, false},
		{"/home/u/.ssh/signers", Signers, false},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func listedByGit(text []byte) (string, bool) {
	cmd := exec.Command("git", "config", "--file", "-", "--no-includes", "--null", "--list")
	cmd.Stdin = bytes.NewReader(text)
	out, err := cmd.Output()
	return string(out), err == nil
}

// FuzzGit holds that git reads the copy of a file without secrets exactly as it reads the file.
func FuzzGit(f *testing.F) {
	for _, text := range []string{
		"[core] a = b # c\n", "\ufeff[CORE]\r\n\tA=a\r\n\tb = b;c\r\n", "[a][b]c = \"\" \\\n a\n", "[a]\nbare\nb =\n",
		"[a]\nb = a\\\"b\\\\c\\td  e\n", "early = 1\n[color.Diff]\nold = red\n[3d]\na\n",
		"[a \"\"]\nb\n[b \"C:\\Users]\"]\nc",
		"[user]\nname = J\xf6rg é\n", "[a]\nb = c\\\n\nd = e\n",
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		want, ok := listedByGit(text)
		made, err := Strip(Git, text, Options{})
		if !ok || err != nil || made.HadSecret || made.Withheld != nil || bytes.ContainsAny(text, "$@") {
			return
		}
		if got, _ := listedByGit(made.Text); got != want {
			t.Errorf("git reads %q as %q, and its copy %q as %q", text, want, made.Text, got)
		}
	})
}

// FuzzStrip holds that nothing crashes, and that a copy can be parsed in turn.
func FuzzStrip(f *testing.F) {
	for i, format := range formats {
		f.Add(uint8(i), sample(f, string(format)))
	}
	f.Fuzz(func(t *testing.T, which uint8, text []byte) {
		format := formats[int(which)%len(formats)]
		made, err := Strip(format, text, Options{})
		if err == nil && format != Git { // whose scanner takes more than git does
			mustStrip(t, format, made.Text)
		}
	})
}

// FuzzPasswords holds that no password shows, whatever characters stand around it.
func FuzzPasswords(f *testing.F) {
	f.Add("a@b", "c/d:e")
	f.Fuzz(func(t *testing.T, before, after string) {
		password := before + marker + after
		if strings.ContainsFunc(password, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return
		}
		for format, text := range map[Format]string{
			Npm:    "_password=" + password,
			Git:    "[github]\ntoken = \"" + gitQuoter.Replace(password) + `"`,
			Pip:    "[global]\nindex-url = https://me:x" + strings.ReplaceAll(password, "/", "%2F") + "@r.test/",
			Cargo:  "token = " + quoteTOML(password),
			Yarn:   "npmAuthToken: " + quoteJSON(password),
			Maven:  "<settings><password>" + escapeXML(password) + "</password></settings>",
			Gradle: "repoPassword=" + password,
		} {
			made, _ := Strip(format, []byte(text), Options{})
			if bytes.Contains(made.Text, []byte(marker)) {
				t.Errorf("%s: %q became %q", format, text, made.Text)
			}
		}
	})
}
