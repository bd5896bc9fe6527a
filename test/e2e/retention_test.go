//go:build e2e

package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func TestFloodsLeaveDenialsInTheLog(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, root := harness.UserOf(t, d, rig.UID), harness.UserOf(t, d, 0)
	config := root.Write("agentd.yaml", "retention: {size: 1MiB}\n")
	c.Must(d.Start("--config", config))
	c.Refused("", "echo x >allowed; cat ../.ssh/id_ed25519")
	victim := c.Sandbox
	_, anchor, _ := strings.Cut(strings.TrimSpace(c.OK(c.Ctl("audit", "verify"))), "Anchor: ")

	// Random names, so that compression does not make the room.
	const names = " /dev/urandom | basenc --base32 -w 240 | "
	c.Write("kept/file", "")
	c.OK(c.Confined("", "head -c 300K"+names+"xargs touch"))
	c.OK(c.Confined("files: {protect: [./kept]}", "cd kept; ! head -c 1200K"+names+"xargs touch 2>&-"))
	d.Stop(syscall.SIGKILL)
	c.Must(d.Start("--config", config))

	wantText(c, c.OK(c.Ctl("events", "--sandbox", victim, "--denied")), "id_ed25519")
	wantText(c, c.OK(c.Ctl("explain", victim)), "id_ed25519")
	wantText(c, c.OK(c.Ctl("report", victim)), "id_ed25519", "Retention has removed allowed operations")
	wantText(c, c.OK(c.Ctl("audit", "verify", "--anchor", anchor)), "from record 1 to", "allowed operations", "share")
	files, err := os.ReadDir(d.State + "/audit")
	c.Must(err)
	var size int64
	for _, file := range files {
		if info, err := file.Info(); err == nil && strings.Contains(file.Name(), ".jsonl") {
			size += info.Size()
		}
	}
	if size > 1<<20 {
		t.Errorf("the log takes %d bytes", size)
	}
}
