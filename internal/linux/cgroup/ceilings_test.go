package cgroup

import (
	"maps"
	"os"
	"path/filepath"
	"testing"
)

// fakeHierarchy writes control files into a folder, and returns that.
func fakeHierarchy(t *testing.T, files map[string]string) Group {
	top := Group(t.TempDir())
	for name, text := range files {
		g := top.Child(filepath.Dir(name))
		if err := os.MkdirAll(string(g), 0o755); err != nil {
			t.Fatal(err)
		}
		for file, text := range map[string]string{top.File(name): text, g.File("cgroup.procs"): ""} {
			if err := os.WriteFile(file, []byte(text+"\n"), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	return top
}

func TestOnlyTheLimitsThatWouldBeLostAreFound(t *testing.T) {
	top := fakeHierarchy(t, map[string]string{
		"memory.high":                  "500", // above both
		"slice/memory.max":             "2000",
		"slice/pids.max":               "10",
		"slice/cpu.max":                "max 100000",
		"slice/unit/memory.max":        "3000",
		"slice/unit/memory.high":       "900", // looser than the one above both
		"slice/unit/memory.swap.max":   "0",
		"slice/unit/memory.current":    "7",
		"slice/unit/pids.max":          "max",
		"slice/unit/cpu.max":           "10000 20000",
		"slice/unit/cpu.uclamp.max":    "50",
		"slice/unit/io.max":            "8:0 rbps=max wbps=5 riops=6 wiops=max\n8:16 rbps=7",
		"slice/unit/misc.max":          "sev 2\nsev_es max",
		"slice/unit/hugetlb.2MB.max":   "9223372036854771712",
		"slice/unit/cpu.cfs_quota_us":  "-1",
		"slice/unit/cpu.cfs_period_us": "100000",
		"sandboxes/pids.max":           "10",
	})
	got, err := top.Child("slice/unit").limitsBeyond(top.Child("sandboxes"))
	want := ceilings{
		memoryMax: 2000, swapMax: 0, cpuMax: 50000, {"misc.max", "sev "}: 2,
		{"io.max", "8:0 wbps="}: 5, {"io.max", "8:0 riops="}: 6, {"io.max", "8:16 rbps="}: 7,
	}
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v: %v", got, err)
	}
}

func TestSubsetsOfProcessors(t *testing.T) {
	for lists, want := range map[[2]string]bool{
		{"0", "0"}: true, {"1-2,8", "0-3,8-9"}: true, {"0-1", "0"}: false, {"0-3", "0-1,3"}: false,
		{"10", "0-1"}: false,
	} {
		if got := subset(lists[0], lists[1]); got != want {
			t.Errorf("%q within %q: got %t", lists[0], lists[1], got)
		}
	}
}
