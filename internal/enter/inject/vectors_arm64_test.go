package inject

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestVectorsSurvive(t *testing.T) {
	cpu, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		t.Fatal(err)
	}
	program := compile(t, "vectors")
	for mode, feature := range map[string]string{"plain": "sve", "streaming": "sme"} {
		t.Run(mode, func(t *testing.T) {
			if !slices.Contains(strings.Fields(string(cpu)), feature) {
				t.Skipf("this processor or kernel lacks %s", feature)
			}
			s := startSubject(t, program, mode)
			address, err := strconv.ParseUint(s.line(), 0, 64)
			for loaded := []byte{0}; err == nil && loaded[0] == 0; time.Sleep(time.Millisecond) {
				err = read(s.pid, address, loaded)
			}
			if err != nil {
				t.Fatal(err)
			}
			s.borrow(func() {})
			s.signal()
			s.finish()
		})
	}
}
