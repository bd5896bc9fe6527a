package text

import (
	"errors"
	"fmt"
	"io"
	"testing"
)

func TestOnlyAGivenRemedyIsSplitOff(t *testing.T) {
	err := fmt.Errorf("read a; b: %w", WithRemedy(io.EOF, "write it; try again"))
	if err.Error() != "read a; b: EOF; write it; try again" || !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
	if problem, remedy := SplitRemedy(err); problem != "read a; b: EOF" || remedy != "write it; try again" {
		t.Errorf("got %q and %q", problem, remedy)
	}
	if problem, remedy := SplitRemedy(errors.New("a; b")); problem != "a; b" || remedy != "" {
		t.Errorf("got %q and %q", problem, remedy)
	}
}
