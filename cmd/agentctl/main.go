// Command agentctl runs and attaches confined commands, and looks at what they did.
package main

import (
	"os"
	"runtime"

	"github.com/agentd/agentd/internal/cli"
	"github.com/agentd/agentd/internal/cli/agent"
	"github.com/agentd/agentd/internal/cli/doctor"
	"github.com/agentd/agentd/internal/cli/gitlink"
	"github.com/agentd/agentd/internal/cli/selfstart"
	"github.com/agentd/agentd/internal/enter/launch"
)

// Package launch needs the main thread, both to supervise a command and to become one.
func init() { runtime.LockOSThread() }

func main() {
	switch {
	case os.Args[0] == launch.Name:
		os.Exit(launch.Main())
	case os.Args[0] == selfstart.Name:
		os.Exit(selfstart.Main())
	case gitlink.Handles(os.Args[0]):
		os.Exit(gitlink.Main())
	case len(os.Args) > 1 && os.Args[1] == doctor.TrialArgument:
		os.Exit(doctor.TrialMain(os.Args[2:]))
	case len(os.Args) > 1 && os.Args[1] == agent.InsideArgument:
		os.Exit(agent.Main(os.Args[2:]))
	}
	os.Exit(cli.Main())
}
