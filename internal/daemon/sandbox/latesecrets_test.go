package sandbox

import (
	"testing"
	"time"

	"github.com/agentd/agentd/policy"
)

func TestASecretIsHeldThroughASave(t *testing.T) {
	secret := []policy.LateSecret{{Path: "/a"}}
	halfWritten := []policy.LateSecret{{Path: "/a", Unchecked: true}}
	var held heldSecrets
	now := time.Now()
	for i, round := range []struct {
		after time.Duration
		found []policy.LateSecret
		want  int
	}{
		{0, halfWritten, 1},
		{0, nil, 0},
		{0, secret, 1},
		{time.Hour, nil, 1},
		{saveTime / 2, halfWritten, 1},
		{time.Hour, nil, 1},
		{saveTime / 2, nil, 1},
		{saveTime / 2, nil, 0},
	} {
		now = now.Add(round.after)
		if got := held.update(round.found, now); len(got) != round.want {
			t.Errorf("round %d: got %v", i, got)
		}
	}
}
