package policy

import (
	"io/fs"
	"strings"
	"testing"
)

func TestMoves(t *testing.T) {
	p := mustLoad(t, request(bare+`files:
  read: [lib]
  write: [ws, tmp]
  protect: [ws/a/b/locked]
  no_delete: [ws/data]
  deny: ["ws/**/.env"]`), Site{Workspace: "/nowhere"})
	const link = fs.ModeIrregular // stands for a hard link to a regular file
	for _, c := range []struct {
		from, to string
		typ      fs.FileMode
		want     string
	}{
		{"ws/x", "ws/y/x", 0, "allowed"},
		{"ws/x", "ws/y/x", link, "allowed"},
		{"ws/x", "ws/y/x", fs.ModeDir, "allowed"},
		{"ws/x", "ws/data/x", fs.ModeDir, "copy target [ws/data]"},
		{"ws/x", "tmp/x", 0, "allowed"},
		{"ws/x", "ws/.env", 0, "target [ws/**/.env]"},
		{"ws/.env", "ws/x", 0, "source [ws/**/.env]"},
		{"ws/.env", "ws/x", link, "source [ws/**/.env]"},
		{"ws/data/x", "ws/x", 0, "source [ws/data]"},
		{"ws/data/x", "ws/x", link, "copy source [ws/data]"},
		{"lib/x", "ws/x", link, "copy source files.write"},
		{"ws/a", "ws/x", fs.ModeDir, "source [ws/a/b/locked]"},
		{"ws/x", "ws/a/b", fs.ModeDir, "target [ws/a/b/locked]"},
		{"ws/x", "ws/a/b", fs.ModeSymlink, "target [ws/a/b/locked]"},
		{"ws/x", "tmp", fs.ModeSymlink, "target [tmp]"},
		{"ws/x", "tmp/x", fs.ModeDir, "copy target [ws/**/.env]"},
		{"tmp/x", "ws/x", fs.ModeDir, "copy target [ws/**/.env]"},
	} {
		m := p.Rename("/nowhere/"+c.from, "/nowhere/"+c.to, c.typ)
		if c.typ == link {
			m = p.Link("/nowhere/"+c.from, "/nowhere/"+c.to, 0)
		}
		got := "allowed"
		if !m.Allowed {
			got = "target "
			if m.AtSource {
				got = "source "
			}
			if m.CopyInstead {
				got = "copy " + got
			}
			got += m.Rule.Name[max(0, strings.Index(m.Rule.Name, "[")):]
		}
		if got != c.want {
			t.Errorf("%s to %s as %s: %s, want %s", c.from, c.to, c.typ, got, c.want)
		}
	}
}
