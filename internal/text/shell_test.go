package text

import "testing"

func TestCommandShowsTheBoundsOfArguments(t *testing.T) {
	got := Command([]string{"ls", "--sort=size", "*.go", "", "a b", "it's", "$HOME", "é", "a\n"})
	if want := `ls --sort=size *.go '' 'a b' 'it'\''s' '$HOME' 'é' 'a` + "\n'"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
