package stdio

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestEndPassesAllAndWaitsForNoOtherWriter(t *testing.T) {
	name := filepath.Join(t.TempDir(), "out")
	file, err := os.Create(name)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	written := make(chan struct{})
	d, err := Divert(func(out io.Writer, in io.Reader) error {
		<-written
		_, _ = io.WriteString(out, "filtered: ")
		return Copy(out, in)
	}, int(file.Fd()))
	if err != nil {
		t.Fatal(err)
	}
	leftover, err := unix.Dup(int(file.Fd()))
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(leftover)
	_, _ = file.WriteString("during\n")
	close(written)
	if err := d.End(); err != nil {
		t.Fatal(err)
	}
	_, _ = file.WriteString("after\n")
	if got, _ := os.ReadFile(name); string(got) != "filtered: during\nafter\n" {
		t.Errorf("got %q", got)
	}
}
