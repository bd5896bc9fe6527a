package mirror

import (
	"os"
	"testing"
)

func TestAFileThatIsClosedStaysOpenForTheWorkThatUsesIt(t *testing.T) {
	folder, err := openOwn(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	uses := []*os.File{nil, folder}
	err = holding(uses, func() {
		folder.Close()
		if _, err := statOf(folder, ""); err != nil {
			t.Errorf("during the work: %v", err)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := statOf(folder, ""); err == nil {
		t.Error("it is still open after the work")
	}
	if holding(uses, func() { t.Error("work ran with a closed file") }) == nil {
		t.Error("a closed file gave no error")
	}
}
