package broker

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestUpdateThatIsNotUnderstoodIsRefused(t *testing.T) {
	const good = `{"Rules":{"sources":[{"name":"p"}],"rules":[{"kind":"files.deny","pattern":"/a"}]},"Hidden":true}`
	var live liveRules
	apply := func(text string) error {
		var u Update
		if err := json.Unmarshal([]byte(text), &u); err != nil {
			return err
		}
		return live.set(u)
	}
	if err := apply(good); err != nil {
		t.Fatal(err)
	}
	before := live.get()
	for _, known := range []string{"files.deny", "pattern", "Hidden"} {
		err := apply(strings.Replace(good, known, "novel", 1))
		if err == nil || !strings.Contains(err.Error(), "novel") || live.get() != before {
			t.Errorf("in place of %s: got %v", known, err)
		}
	}
}
