//go:build e2e

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/test/internal/harness"
)

const (
	directoryUID    = 71234
	directoryFolder = "/run/systemd/userdb"
	directorySocket = directoryFolder + "/test.Directory"
)

// serveDirectory answers systemd's NSS module for one user and their group, as homed would, in the rig's own mounts.
func serveDirectory(t *testing.T, c *harness.Case) {
	t.Helper()
	switches, _ := os.ReadFile("/etc/nsswitch.conf")
	covered := policy.NearestFolder(directoryFolder)
	if !strings.Contains(string(switches), "files systemd") || covered == "/run" {
		t.Skip("this needs libnss-systemd, and /run/systemd")
	}
	c.Must(unix.Mount("tmpfs", covered, "tmpfs", 0, "mode=755"))
	t.Cleanup(func() { c.Must(unix.Unmount(covered, unix.MNT_DETACH)) })
	c.Must(os.MkdirAll(directoryFolder, 0o755))
	listener, err := net.Listen("unix", directorySocket)
	c.Must(err)
	t.Cleanup(func() { listener.Close() })
	c.Must(os.Chmod(directorySocket, 0o666))
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			call, _ := bufio.NewReader(conn).ReadBytes(0)
			fmt.Fprint(conn, directoryAnswer(call, c.Home), "\x00")
			conn.Close()
		}
	}()
}

func directoryAnswer(text []byte, home string) string {
	var call struct {
		Method     string
		Parameters struct {
			UID, GID int
			UserName string
		}
	}
	_ = json.Unmarshal(text[:max(len(text)-1, 0)], &call) // what is no call asks for nobody
	const found = `{"parameters":{"record":{"%sName":%q,"gid":%d,"service":"test.Directory"%s},"incomplete":false}}`
	switch asked := call.Parameters; {
	case strings.HasSuffix(call.Method, "GetUserRecord") && (asked.UID == directoryUID || asked.UserName == "remote"):
		more := fmt.Sprintf(`,"uid":%d,"homeDirectory":%q,"shell":"/bin/sh"`, directoryUID, home)
		return fmt.Sprintf(found, "user", "remote", directoryUID, more)
	case strings.HasSuffix(call.Method, "GetGroupRecord") && asked.GID == directoryUID:
		return fmt.Sprintf(found, "group", "remotes", directoryUID, "")
	}
	return `{"error":"io.systemd.UserDatabase.NoRecordFound","parameters":{}}`
}

func TestAUserFromADirectory(t *testing.T) {
	harness.HostOnly(t)
	c := harness.NewAs(t, directoryUID)
	serveDirectory(t, c)
	script := "whoami; id -gn; " + harness.Python("import os, pwd; print(pwd.getpwuid(os.getuid())[5:])")
	uses := map[string]string{"ssh": " -GF none host | grep '^user '", "node": " -p 'os.userInfo()'"}
	for program, use := range uses {
		if _, err := os.Stat("/usr/bin/" + program); err == nil {
			script += "; " + program + use
		}
	}
	want := c.Plain(script)
	if got := c.Allowed("", script, "--fail-on-denial"); got != want || !strings.HasPrefix(got, "remote\nremotes\n") {
		t.Errorf("got %q, want %q", got, want)
	}
	c.Plain("! grep remote /etc/passwd /etc/group")
	connect := fmt.Sprintf("import socket; socket.socket(socket.AF_UNIX).connect(%q)", directorySocket)
	c.Refused("", harness.Python(connect))

	if r := c.Refused("view: shared", "whoami"); !strings.Contains(r.Err, "sockets.allow") {
		t.Errorf("the start gave no advice: %s", r.Err)
	}
	c.Allowed("view: shared\nsockets: {allow: ["+directorySocket+"]}", "whoami")

	check := exec.Command(harness.Rig.Bin+"/agentctl", "check", "--user", "remote", "read", c.Home+"/.ssh/id")
	if r := c.Do(check); !strings.Contains(r.Out, "files.deny[~/.ssh]") {
		t.Errorf("agentctl did not find the user's home: %s%s", r.Out, r.Err)
	}
}
