package workflow

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text"
)

const shimFolder = "agentd-shims"

// SetUp gives the later steps the job's labels, and for each agent a shim that runs the command with the use's folder
// and the agent's name. Each shim's path is also an output of that name.
func (u Use) SetUp(agents, command []string) error {
	folder := filepath.Join(u.Folder, shimFolder)
	if err := os.Mkdir(folder, 0o755); err != nil {
		return err
	}
	for _, name := range agents {
		script := "#!/bin/sh\nexec"
		for _, word := range slices.Concat(command, []string{u.Folder, name}) {
			script += " " + text.Quote(word)
		}
		shim := filepath.Join(folder, name)
		if err := os.WriteFile(shim, []byte(script+` "$@"`+"\n"), 0o755); err != nil {
			return err
		}
		if err := SetOutput(name, shim); err != nil {
			return err
		}
	}
	if err := set(envFile, value{jobVariable, u.Job.Folder}, value{labelsVariable, u.labels()}); err != nil {
		return err
	}
	return tell(pathFile, folder+"\n")
}

// LeaveShims takes them off this process's PATH, so that an agent's name means the agent.
func LeaveShims() error {
	folders := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), isShimFolder)
	return os.Setenv("PATH", strings.Join(folders, ":"))
}

func isShimFolder(folder string) bool { return filepath.Base(folder) == shimFolder }

// Bypass returns the program that an agent's name leads to, if that is no shim.
func Bypass(agent string) (program string, found bool) {
	program, err := exec.LookPath(agent)
	return program, err == nil && !isShimFolder(filepath.Dir(program))
}
