package sink

import (
	"os"
	"testing"
	"testing/synctest"
)

// Users have cursors like testdata/v1, which is never edited to fit the code.
func TestGoesOnFromACursorOfVersionOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &fixture{T: t, dir: t.TempDir()}
		must(t, os.CopyFS(b.dir, os.DirFS("testdata/v1")))
		must(t, os.CopyFS(b.dir+"/audit", os.DirFS("../store/testdata/v1")))
		b.open()
		defer b.shut()
		b.apply()
		b.want(10, 18)
	})
}
