//go:build e2e

// Package conformance holds what every file engine must do, to launched and to attached processes
// alike. Its tests drive a puppet: this program again, making the system calls that it is told to.
package conformance

import (
	"os"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "puppet" {
		obey()
		return
	}
	if len(os.Args) == 2 && os.Args[1] == "init" {
		beInit()
		return
	}
	harness.Main(m)
}
