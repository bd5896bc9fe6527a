package reach

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

func TestSurvey(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	home := glob.Resolve(t.TempDir())
	for name, text := range map[string]string{
		".ssh/id_rsa": "", ".aws/config": "", ".aws/credentials": "", "ws/a/.env": "", "ws/.env.example": "",
		"other/tls.key": "", "cluster": "", "bin/x": "",
		"table": "0: 2 0 00010000 0001 01    12 @open name\n0: 2 0 00010000 0001 01 13 @shut\n" +
			"0: 3 0 00000000 0001 03 14 @client\n",
	} {
		must(os.MkdirAll(filepath.Dir(home+"/"+name), 0o755))
		must(os.WriteFile(home+"/"+name, []byte(text), 0o644))
	}
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: home + "/ws/app.sock"})
	must(err)
	defer l.Close()
	d := compose.Policy{Extends: []string{"base"}}
	for list, pattern := range map[policy.Kind]string{
		policy.FilesRead: "~/.aws", policy.FilesExcept: "~/.aws/config", policy.FilesWrite: "~/bin",
		policy.SocketsAllow: "@open name", policy.EnvKeep: "KEPT_TOKEN",
	} {
		must(d.Add(list, compose.Entry{Pattern: pattern}))
	}
	p, err := d.Compile(policy.Spec{}, policy.Site{Workspace: home + "/ws", Home: home, AccountHome: home})
	must(err)
	host := Host{
		Workspace: home + "/ws", Home: home, UID: uint32(os.Getuid()), SocketTable: home + "/table",
		SocketDirs: []string{home},
		Environ: []string{"KEPT_TOKEN=hunter2", "DB=postgres://me:hunter2@db.test", "EMPTY_TOKEN=", "PLAIN=1",
			"KUBECONFIG=" + home + "/cluster", "PATH=" + home + "/bin"},
	}
	found, gaps, err := Survey(p, host, time.Minute)
	must(err)
	var got []string
	for _, f := range found {
		if target := strings.Replace(f.Target, home, "~", 1); !filepath.IsAbs(target) {
			got = append(got, fmt.Sprint(f.Kind, " ", target, " ", f.Reachable))
		}
	}
	want := []string{
		"credential ~/.aws true", "credential ~/ws/a/.env true", "credential ~/.ssh false",
		"credential ~/cluster false", "credential ~/other/tls.key false",
		"socket @open name true", "socket ~/ws/app.sock false", "socket @shut false", "variable KEPT_TOKEN true",
		"variable DB false",
		"writable ~/bin true", "writable ~/ws true", "writable ~ false", "writable ~/.aws/config false",
	}
	if !slices.Equal(got, want) || len(gaps) > 0 || strings.Contains(fmt.Sprint(found), "hunter2") {
		t.Errorf("got %q with gaps %q\nwant %q", got, gaps, want)
	}
	must(l.SetDeadline(time.Now().Add(10 * time.Millisecond)))
	if _, err := l.Accept(); err == nil {
		t.Error("the survey connected to a socket")
	}
	if _, gaps, err := Survey(p, host, 0); err != nil || len(gaps) == 0 {
		t.Errorf("without time: gaps %q, error %v", gaps, err)
	}
}
