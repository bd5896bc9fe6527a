package broker

import (
	"bytes"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestACopyKeepsItsHoles(t *testing.T) {
	const hole = 8 << 20
	dir := t.TempDir()
	from, err := os.Create(dir + "/from")
	must(t, err)
	for _, at := range []int64{0, hole} {
		_, err := from.WriteAt([]byte("data"), at)
		must(t, err)
	}
	must(t, from.Truncate(2*hole))
	whole, err := os.ReadFile(from.Name())
	must(t, err)
	for _, size := range []int64{0, 2, hole / 2, hole + 2, 2 * hole} {
		to, err := os.Create(dir + "/to")
		must(t, err)
		must(t, copyData(from, to, size))
		var stat unix.Stat_t
		must(t, unix.Stat(to.Name(), &stat))
		got, _ := os.ReadFile(to.Name())
		if !bytes.Equal(got, whole[:size]) || stat.Blocks*512 >= hole {
			t.Errorf("a copy of %d bytes has %d, in %d blocks", size, len(got), stat.Blocks)
		}
	}
}
