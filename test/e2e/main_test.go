//go:build e2e

// Package e2e drives the built programs as their users do. It needs root; see `make test`.
package e2e

import (
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
