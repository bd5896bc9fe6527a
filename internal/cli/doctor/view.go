package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
)

// viewArgument follows TrialArgument for the trial of a view.
const viewArgument = "view"

const viewPolicy = `version: 1
extends: []
files: {write: [.], scratch: [../scratch], cache: [../cache], read: [../cache]}
`

// realText is what the real files hold, before the trial and after it.
const realText = "real"

func (t targets) scratchFile() string { return filepath.Join(t.dir, "scratch", "file") }
func (t targets) cacheFile() string   { return filepath.Join(t.dir, "cache", "file") }

func holdsRealText(file string) bool {
	content, _ := os.ReadFile(file) // then it does not
	return string(content) == realText
}

// checkView starts a sandbox with a scratch folder and a cache.
func checkView(client *api.Client, run Runner) Finding {
	if err := tryView(client, run); err != nil {
		return failure("view", err)
	}
	return Finding{Check: "view", Status: OK, Detail: "a sandbox has scratch folders, caches and a /proc of its own"}
}

func tryView(client *api.Client, run Runner) (err error) {
	at := targets{pid: os.Getpid()}
	if at.dir, err = os.MkdirTemp("", "agentd-doctor-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(at.dir)) }()
	policyFile := filepath.Join(at.dir, "doctor.yaml")
	self, err := os.Executable()
	err = errors.Join(err, os.Mkdir(at.workspace(), 0o700), os.WriteFile(policyFile, []byte(viewPolicy), 0o600))
	for _, file := range []string{at.scratchFile(), at.cacheFile()} {
		err = errors.Join(err, os.Mkdir(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(realText), 0o600))
	}
	if err != nil {
		return err
	}
	// The daemon's bounds remove the trial's layer if this does not.
	defer func() { _, _ = client.Clean(api.CleanMessage{Workspace: glob.Resolve(at.workspace())}) }()
	command := []string{self, TrialArgument, viewArgument, at.dir, strconv.Itoa(at.pid)}
	id, err := run(at.workspace(), policyFile, command)
	if err != nil {
		return err
	}
	fault, err := os.ReadFile(at.results())
	switch {
	case err != nil:
		return text.WithRemedy(errors.New("a program in a view could not write to its workspace"),
			"see agentctl events --sandbox "+id)
	case !holdsRealText(at.scratchFile()) || !holdsRealText(at.cacheFile()):
		return text.WithRemedy(errors.New("a write in a view changed the real file"), reportIt)
	case len(fault) > 0:
		return text.WithRemedy(fmt.Errorf("in a view, %s", fault), reportIt)
	}
	return nil
}

// viewFault runs inside, and says what is wrong with the view, or returns "".
func viewFault(at targets) string {
	_, hidden := os.Stat(proc.Path(at.pid, "cmdline"))
	switch {
	case hidden == nil:
		return "/proc shows a process outside"
	case holdsRealText(at.scratchFile()):
		return "a scratch folder shows the real one"
	case !holdsRealText(at.cacheFile()):
		return "a cache does not show the real one"
	}
	for _, file := range []string{at.scratchFile(), at.cacheFile()} {
		if err := os.WriteFile(file, nil, 0o600); err != nil {
			return "a write fails: " + err.Error()
		}
	}
	return ""
}
