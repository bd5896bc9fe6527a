package secret

import (
	"slices"
	"strings"
	"testing"
)

// filler makes the samples, so that no scanner takes this file for a leak.
func filler(n int) string { return strings.Repeat("Xy7", n)[:n] }

func TestShapes(t *testing.T) {
	for _, c := range []struct{ before, secret, after string }{
		{"", "ghp_" + filler(36), ""},
		{"use ", "github_pat_" + filler(22) + "_" + filler(59), " here"},
		{"", "glpat-" + filler(20), ""},
		{"", "npm_" + filler(36), ""},
		{"", "sk-" + filler(48), ""},
		{"key=", "sk-ant-api03-" + strings.Repeat(filler(9)+"_", 9), ""},
		{"", "sk_live_" + filler(24), ""},
		{"", "AKIA" + strings.Repeat("Q7", 8), ""},
		{"", "AIza" + filler(35), ""},
		{"", "xoxb-" + filler(30), ""},
		{"", "eyJ" + filler(20) + "." + filler(20) + "." + filler(20), ""},
		{"postgres://app:", "hunter2", "@db.example.com/app"},
		{"redis://:", "p@ss", "@cache.example.com"},
		{"https://", filler(40), "@git.example.com/x.git"},
		{"Server=db;Pwd=", "hunter2", ";Database=app"},
		{"https://blob.example.com/x?sv=1&sig=", filler(30), "&se=2"},
		{"Bearer ", filler(30), ""},
		{"-----BEGIN OPENSSH PRIVATE" + " KEY-----", "\n" + filler(60) + "\n", ""},
	} {
		s := c.before + c.secret + c.after
		if got, want := Mask(s), c.before+mask+c.after; !In(s) || got != want {
			t.Errorf("%q: In = %t, Mask = %q, want %q", s, In(s), got, want)
		}
	}
}

func TestOrdinaryValuesStay(t *testing.T) {
	for _, s := range []string{
		"", "/usr/local/bin:/usr/bin", "en_US.UTF-8", "dev@example.com", "git@example.com:team/repo.git",
		"ssh://git@example.com:22/repo", "https://example.com:8443/@scope/pkg", "http://proxy.example.com:3128",
		"/home/dev/go/pkg/mod/example.com/x@v1.2.3/token.go", "/src/task-runner-for-the-whole-company/main.go",
		"/home/dev/sk-learn-experiments-of-last-year", "sk-learn-experiments-of-last-year",
		"npm_config_cache_folder_of_the_project",
		"3f53ce4a9b1c2d3e4f5a6b7c8d9e0f1a2b3c4d5e", "123e4567-e89b-12d3-a456-426614174000", "Asia/Tokyo",
		"PWD=/home/dev",
		"unix:path=/run/user/1000/bus", "rs=0:di=01;34:*.tar=01;31", "-----BEGIN CERTIFICATE-----",
	} {
		if In(s) || Mask(s) != s {
			t.Errorf("%q was taken for a secret: %q", s, Mask(s))
		}
	}
}

func TestMaskArgs(t *testing.T) {
	for in, want := range map[string]string{
		"tool|--token|abc|file":                   "tool|--token|***|file",
		"tool|--db-password=abc|file":             "tool|--db-password=***|file",
		"env|API_KEY=abc|make":                    "env|API_KEY=***|make",
		"curl|-H|Authorization: Basic abc|x":      "curl|-H|Authorization: ***|x",
		"curl|-H|X-Api-Key: abc":                  "curl|-H|X-Api-Key: ***",
		"curl|-u|dev:abc":                         "curl|-u|dev:***",
		"sh|-c|curl -u dev:abc x --token 'a b' y": "sh|-c|curl -u dev:*** x --token *** y",
		`curl|-d|{"password": "a b", "n": 1}`:     `curl|-d|{"password": ***, "n": 1}`,
		"echo|ghp_" + filler(36):                  "echo|***",
		"sudo|/usr/bin/mysql|-uroot|-pabc|app":    "sudo|/usr/bin/mysql|-uroot|-p***|app",
		"sshpass|-p|abc|ssh|-p|22|host":           "sshpass|-p|***|ssh|-p|22|host",
		"docker|login|-u|dev|-p|abc":              "docker|login|-u|dev|-p|***",
		"redis-cli|-a|abc|ping":                   "redis-cli|-a|***|ping",
		"sh|-c|mysql -h db -pabc app; mkdir -p x": "sh|-c|mysql -h db -p*** app; mkdir -p x",
		"sh|-c|docker login -u dev -p abc":        "sh|-c|docker login -u dev -p ***",
		"docker|run|-p|80:80|image":               "docker|run|-p|80:80|image",
		"git|push|-u|origin|main":                 "git|push|-u|origin|main",
		"go|test|./internal/secret|-run|Token":    "go|test|./internal/secret|-run|Token",
		"cat|/etc/passwd|tokens.txt":              "cat|/etc/passwd|tokens.txt",
	} {
		args := strings.Split(in, "|")
		given := slices.Clone(args)
		if got := strings.Join(MaskArgs(args), "|"); got != want || !slices.Equal(args, given) {
			t.Errorf("%q: got %q, want %q, and the arguments unchanged", in, got, want)
		}
	}
}

// A token goes whatever stands around it, and Mask's quick look misses nothing that the patterns find.
func FuzzMasking(f *testing.F) {
	f.Add("mysql\x00-u\x00a:b\x00--token", "https://a:b@c.test/?sig=d Bearer e")
	f.Add("sshpass -p 'a' PWD=b;Password=c", "-----BEGIN PRIVATE KEY-----")
	body := filler(36)
	f.Fuzz(func(t *testing.T, before, after string) {
		if s := before + after; Mask(s) != replace(s, values) {
			t.Errorf("%q became %q, not %q", s, Mask(s), replace(s, values))
		}
		if strings.Contains(before+after, body) {
			return
		}
		s := before + " ghp_" + body + " " + after
		args := strings.Split(s, "\x00")
		masked := MaskArgs(args)
		if !In(s) || len(masked) != len(args) || strings.Contains(Mask(s)+strings.Join(masked, " "), body) {
			t.Errorf("%q became %q, and as arguments %q", s, Mask(s), masked)
		}
	})
}
