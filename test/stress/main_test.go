//go:build e2e

// Package stress overloads, starves and kills the built programs. Throughout each test a canary tries
// what its policy refuses, and afterwards the daemon must hold no more than it did before. No test
// asserts a speed. With -test.short they do less of the same.
package stress

import (
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

var seed = flag.Uint64("seed", rand.Uint64(), "the seed of every random choice")

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == probeName {
		probe()
		return
	}
	harness.Main(m)
}

// size chooses by the form of the run.
func size(short, long int) int {
	if testing.Short() {
		return short
	}
	return long
}
