package main

import (
	"testing"

	"github.com/agentd/agentd/internal/docs"
)

func TestFlagsAreDocumented(t *testing.T) {
	docs.Mentions(t, docs.Flags(command().Flags().FlagUsages()), "daemon")
}
