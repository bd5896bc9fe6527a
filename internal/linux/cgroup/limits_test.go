package cgroup

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expectFiles checks control files. A write does not truncate a fake one, so a new value must not be the shorter.
func expectFiles(t *testing.T, top Group, want map[string]string) {
	t.Helper()
	for name, value := range want {
		text, err := os.ReadFile(top.File(name))
		if err != nil || strings.TrimSpace(string(text)) != value {
			t.Errorf("%s holds %q, want %q: %v", name, text, value, err)
		}
	}
}

func TestMounts(t *testing.T) {
	got := parseMounts(`30 1 0:26 /inner /elsewhere rw - cgroup2 cgroup2 rw
31 1 0:26 / /cg/unified rw shared:4 - cgroup2 cgroup2 rw,nsdelegate
32 1 0:26 / /second rw - cgroup2 cgroup2 rw
33 1 0:27 / /cg/cpu rw - cgroup cgroup cpu,cpuacct
34 1 0:28 / /tmp rw - tmpfs tmpfs memory
nonsense
`)
	if want := (Mounts{"": "/cg/unified", CPU: "/cg/cpu", "cpuacct": "/cg/cpu"}); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestNamesOfGroups(t *testing.T) {
	for name, want := range map[string]struct {
		unit      string
		sandboxed bool
	}{
		"/":                            {},
		"/agentd-0123456789ab/id/work": {"", true},
		"/agentd.slice/agentd-0123456789ab.slice/agentd-id.scope/work": {"agentd-id.scope", true},
		"/system.slice/agentd.service/agentd-0123456789ab-call-x":      {"agentd.service", false},
		"/system.slice/docker-1.scope/agentd-0123456789ab.abcdefgh23":  {"docker-1.scope", true},
		"/user.slice/user@1.service/app.slice/term.scope":              {"term.scope", false},
	} {
		if Unit(name) != want.unit || isSandboxed(name) != want.sandboxed {
			t.Errorf("%s: got %q and %t", name, Unit(name), isSandboxed(name))
		}
	}
}

func TestStoredFormOfALimiter(t *testing.T) {
	const stored = `{"controller":"memory","group":"/g","v1":true,"shared":true}`
	if got, err := json.Marshal(Limiter{Memory, "/g", true, true}); string(got) != stored {
		t.Errorf("got %s: %v", got, err)
	}
}

func TestLimitersAreOnlyForTheLimitsThatAreSet(t *testing.T) {
	top := fakeHierarchy(t, map[string]string{"cgroup.controllers": "memory pids"})
	tree := Tree{Group: top.Child("tree"), mounts: Mounts{"": string(top)}}
	work := tree.Sandbox("id").Child("work")
	got, err := tree.Limiters(Limits{Memory: 1, Processes: 1}, work, os.Getpid())
	if want := []Limiter{{Memory, work, false, true}, {PIDs, work, false, false}}; !slices.Equal(got, want) {
		t.Errorf("got %v: %v", got, err)
	}
	if got, err := tree.Limiters(Limits{CPU: 1}, work, os.Getpid()); err == nil {
		t.Errorf("without the controller, got %v", got)
	}
	tree.mounts[CPU] = "/v1"
	got, err = tree.Limiters(Limits{CPU: 1}, work, os.Getpid())
	if err != nil || !got[0].V1 || !Group("/v1").contains(got[0].Group) || got[0].Group.base() != "tree-id" {
		t.Fatalf("on a hybrid host, got %v: %v", got, err)
	}
	want := []Destination{{work, top, ""}, {got[0].Group.Child("work"), "/v1", CPU}}
	if destinations := tree.Destinations(work, got); !slices.Equal(destinations, want) {
		t.Errorf("got the destinations %v", destinations)
	}
}

func TestLimitsOnlyEverTighten(t *testing.T) {
	top := fakeHierarchy(t, map[string]string{
		"id/memory.max": "max", "id/work/memory.max": "max", "id/work/memory.swap.max": "9",
		"id/cpu.max": "max 100000", "id/work/cpu.max": "max 100000", "id/work/pids.max": "5",
	})
	work, limits := top.Child("id/work"), Limits{Memory: 1 << 20, CPU: 0.5, Processes: 8}
	for _, l := range []Limiter{{Memory, work, false, true}, {CPU, work, false, true}, {PIDs, work, false, false}} {
		must(t, l.Set(limits))
		must(t, Tree{}.SetOuter(l, limits))
	}
	expectFiles(t, top, map[string]string{
		"id/work/memory.max": "1048576", "id/work/memory.swap.max": "0", "id/memory.max": "9437184",
		"id/work/cpu.max": "50000 100000", "id/cpu.max": "50000 100000", "id/work/pids.max": "5",
	})
}

func TestAV1QuotaStaysWithinThoseAbove(t *testing.T) {
	top := fakeHierarchy(t, map[string]string{
		"cpu.cfs_quota_us": "10000", "cpu.cfs_period_us": "50000",
		"id/cpu.cfs_quota_us": "-1", "id/cpu.cfs_period_us": "100000",
	})
	must(t, Limiter{Controller: CPU, Group: top.Child("id"), V1: true}.Set(Limits{CPU: 2}))
	expectFiles(t, top, map[string]string{"id/cpu.cfs_quota_us": "20000"})
}

func TestATighterLimitFromAboveIsInForce(t *testing.T) {
	top := fakeHierarchy(t, map[string]string{
		"memory.max": "1048576", "cpu.max": "25000 100000", "pids.max": "100", "work/pids.max": "8",
	})
	limits := Limits{Memory: 1 << 30, CPU: 1, Processes: 8}
	for controller, want := range map[string]Limits{Memory: {1 << 20, 1, 8}, CPU: {1 << 30, 0.25, 8}, PIDs: limits} {
		if got := (Limiter{Controller: controller, Group: top.Child("work")}).InForce(limits); got != want {
			t.Errorf("%s: got %v, want %v", controller, got, want)
		}
	}
}

func TestHits(t *testing.T) {
	top := fakeHierarchy(t, map[string]string{
		"memory.events": "oom 9\noom_kill 1\noom_kill_other 9", "cpu.stat": "nr_throttled 2",
		"work/cpu.stat": "nr_throttled 1", "work/pids.events": "max 3",
		"work/memory.oom_control": "oom_kill_disable 9\noom_kill 1", "helpers/memory.oom_control": "oom_kill 3",
	})
	work := top.Child("work")
	for l, want := range map[Limiter]uint64{
		{Memory, work, false, true}: 1, {CPU, work, false, true}: 2, {PIDs, work, false, false}: 3,
		{Memory, top, true, true}: 4,
	} {
		if got := l.Hits(); got != want {
			t.Errorf("%v: got %d, want %d", l, got, want)
		}
	}
}

func TestASandboxInheritsItsCallersLimits(t *testing.T) {
	top := fakeHierarchy(t, map[string]string{
		"caller/memory.max": "4096", "caller/pids.max": "100",
		"tree/cgroup.subtree_control": "memory pids", "tree/id/cgroup.subtree_control": "memory pids",
		"tree/id/memory.max": "max", "tree/id/work/memory.max": "max",
		"tree/id/pids.max": "max", "tree/id/work/pids.max": "max",
	})
	tree, caller := Tree{Group: top.Child("tree")}, top.Child("caller")
	limits, err := caller.limitsBeyond(tree.Group)
	must(t, err)
	must(t, tree.Inherit(Inherited{From: Membership{"": caller}, limits: limits}, top.Child("tree/id/work")))
	expectFiles(t, top, map[string]string{
		"tree/id/memory.max": "4096", "tree/id/work/memory.max": "4096",
		"tree/id/pids.max": "max", "tree/id/work/pids.max": "100", // the helpers' threads do not count
	})
}

func TestAProcessIsAdmittedOnlyIfItEscapesNoLimit(t *testing.T) {
	for name, row := range map[string]struct {
		controller, file, caller, sandbox string
		admitted                          bool
		after                             string
	}{
		"less memory":           {"", "memory.max", "100", "200", false, "200"},
		"more memory":           {"", "memory.max", "300", "200", true, "200"},
		"fewer processors":      {"", "cpuset.cpus.effective", "0", "0-1", false, "0-1"},
		"more processors":       {"", "cpuset.cpus.effective", "0-3", "0-1", true, "0-1"},
		"fewer processes":       {"", "pids.max", "100", "max", true, "100"},
		"too few processes":     {"", "pids.max", "5", "max", false, "max"},
		"a list of devices":     {"devices", "devices.list", "c 1:3 rwm", "a *:* rwm", false, "a *:* rwm"},
		"every device":          {"devices", "devices.list", "a *:* rwm", "c 1:3 rwm", true, "c 1:3 rwm"},
		"a limit of the future": {"", "new.max", "1", "max", false, "max"},
	} {
		t.Run(name, func(t *testing.T) {
			top := fakeHierarchy(t, map[string]string{
				"cgroup.subtree_control": "pids", "work/pids.current": "5",
				"caller/" + row.file: row.caller, "work/" + row.file: row.sandbox,
			})
			to := []Destination{{Group: top.Child("work"), Controller: row.controller}}
			if err := (Membership{row.controller: top.Child("caller")}).Admit(to, nil); (err == nil) != row.admitted {
				t.Errorf("got %v", err)
			}
			expectFiles(t, top, map[string]string{"work/" + row.file: row.after})
		})
	}
}

func TestTheBrokersGroupsCountToo(t *testing.T) {
	top := fakeHierarchy(t, map[string]string{
		"caller/memory.limit_in_bytes": "4096", "broker/memory.limit_in_bytes": "9223372036854771712",
	})
	caller := Membership{Memory: top.Child("caller")}
	must(t, caller.Admit(nil, caller))
	if caller.Admit(nil, Membership{Memory: top.Child("broker")}) == nil {
		t.Error("a broker without the caller's limit may work for it")
	}
}
