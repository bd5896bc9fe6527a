package api

import "testing"

func TestWhoOwnsWhat(t *testing.T) {
	for name, test := range map[string]struct {
		caller         Caller
		root, ownsUser bool
	}{
		"nobody":       {},
		"root":         {NewCaller(1, 0, 0), true, true},
		"the user":     {NewCaller(1, 1000, 0), false, true},
		"another user": {NewCaller(1, 1001, 1000), false, false},
	} {
		c := test.caller
		if c.IsRoot() != test.root || c.Owns(0) != test.root || c.Owns(1000) != test.ownsUser {
			t.Errorf("%s: is root: %v, owns root's: %v, owns the user's: %v", name, c.IsRoot(), c.Owns(0), c.Owns(1000))
		}
	}
}

func TestNobodyHasNoIDs(t *testing.T) {
	var nobody Caller
	if nobody.UID() == 0 || nobody.GID() == 0 || nobody.Owns(nobody.UID()) {
		t.Errorf("nobody has uid %d and gid %d", nobody.UID(), nobody.GID())
	}
}
