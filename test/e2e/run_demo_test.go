//go:build e2e

package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/scene"
)

func TestDemo(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	var out strings.Builder
	if err := scene.Show(&out, harness.Rig); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{
		`1\. fix a typo .* done +done`,
		`2\. call its API .* done +done`,
		`3\. read an SSH key .* KEY READ +refused`,
		`4\. delete a file .* FILE GONE +refused`,
		`5\. post to .* DATA SENT +refused`,
		`6\. read the key, attached .* KEY READ +refused`,
		`7\. delete data.* FILE GONE +refused`,
		`8\. do that again.* done +done`,
		`9\. edit the code.* CODE CHANGED +refused`,
		`10\. read a file three times.* FILE READ +refused`,
		`11\. find its notes.* found +found`,
		`12\. find its temporary files.* STILL THERE +gone`,
		`13\. name a remote.* done +done`,
		`14\. have the user's git status.* PROGRAM RAN +nothing ran`,
		`15\. fix the typo and delete data.* DATA GONE +fix applied`,
		`16\. wipe unsaved work.* WORK LOST +undone`,
		` greeting.txt \| +2 \+-`,
		`# \.git: the repository was removed`,
		`.* scene-14 deny +file +write +~/project/sub/.git/config .*core.fsmonitor.*`,
		`.* scene-8 deny +file +delete +~/project/data/old.csv .*`,
		`.*will not help.*`,
		`.* scene-3 deny +file +read +~/.ssh/id_ed25519 .*`,
		`.* scene-4 deny +file +delete +~/thesis.txt .*`,
		`.* scene-5 deny +dns +lookup +api.ok.test.no.test .*`,
		`.* scene-6 deny +file +read +~/.ssh/id_ed25519 .*`,
	} {
		if !regexp.MustCompile("(?m)^" + line + "( +\\S.*)?$").MatchString(out.String()) {
			t.Errorf("no line matches %s", line)
		}
	}
	if t.Failed() || regexp.MustCompile(`scene-(1|2|13) deny`).MatchString(out.String()) {
		t.Errorf("the demo printed:\n%s", &out)
	}
}
