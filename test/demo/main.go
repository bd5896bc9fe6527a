// Command demo plays a stand-in for an agent with and without confinement, on throwaway files and
// local servers. Run it with `sudo make demo`.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/agentd/agentd/test/internal/rig"
	"github.com/agentd/agentd/test/internal/scene"
)

func main() {
	rig.Enter()
	r, err := rig.New()
	if err == nil {
		err = errors.Join(scene.Show(os.Stdout, r), r.Close())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}
