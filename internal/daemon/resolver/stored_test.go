package resolver

import (
	"testing"

	"github.com/agentd/agentd/test/golden"
)

// Upgrades meet books like testdata/v1, which is never edited to fit the code.
func TestVersionOneKeepsLoading(t *testing.T) {
	s := store{dir: "testdata/v1"}
	golden.Whole(t, s.path(), storedBook{Format: 1, Entries: s.load()})
}
