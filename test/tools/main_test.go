//go:build e2e

// Package tools runs real package managers, build tools and a browser under the default policy, from a home folder
// that has been lived in, against private registries of its own. It needs root; see `make test-tools`.
package tools

import (
	"flag"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

var unconfined = flag.Bool("unconfined", false, "use no sandbox, to tell a fault of the test from one of agentd")

func TestMain(m *testing.M) { harness.Main(m) }
