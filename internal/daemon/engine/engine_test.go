package engine

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/landlock"
	"github.com/agentd/agentd/test/fixture"
)

var (
	host       = &Host{LandlockABI: 6}
	byLandlock = landlockEngine{host}
	byLSM      = lsmEngine{host}
)

const workspaceOnly = "files: {write: [.]}"

func newSite(t *testing.T) (fixture.Site, Site) {
	files := fixture.New(t, "project/secret", "project/sub/", "data/table", "notes")
	return files, Site{UID: 1500, Home: files.Home}
}

// roots returns Landlock's, relative to the home folder.
func roots(plan broker.Plan, home string) (names []string) {
	for _, root := range plan.Domain.Roots {
		names = append(names, strings.Replace(root.Path, home, "~", 1))
	}
	slices.Sort(names)
	return names
}

func TestLandlockTrapsReadsOnlyWhereItMust(t *testing.T) {
	for name, row := range map[string]struct {
		policy, roots, because string
		hidden                 bool
	}{
		"whole folders":   {"files: {write: [., ./sub], read: [~/data]}", "~/data ~/project", "", false},
		"protection":      {"files: {write: [.], protect: [./sub]}", "~/project", "", false},
		"a hidden file":   {"files: {write: [.], deny: [./secret]}", "~/project", "hides files inside", true},
		"a single file":   {"files: {read: [~/notes]}", "~/notes", "a single file", false},
		"a missing one":   {"files: {read: [~/later]}", "", "a missing folder", false},
		"a pattern":       {"files: {read: [~/data/t*]}", "~/data/table", "names a pattern", false},
		"any later grant": {"grants: all", "/", "grants: all", true},
		"audited reads":   {workspaceOnly + "\naudit: {allowed: [read]}", "~/project", "audit.allowed", false},
	} {
		files, site := newSite(t)
		plan := byLandlock.Plan(files.Policy(row.policy), site)
		if got := strings.Join(roots(plan, files.Home), " "); got != row.roots {
			t.Errorf("%s: Landlock allows %q, want %q", name, got, row.roots)
		}
		if (plan.TrapReads == "") != (row.because == "") || !strings.Contains(plan.TrapReads, row.because) {
			t.Errorf("%s: reads are trapped because %q, want %q", name, plan.TrapReads, row.because)
		}
		if plan.Hidden != row.hidden || !plan.TrapFiles {
			t.Errorf("%s: got %+v", name, plan)
		}
	}
}

func TestRootsReadsAreTrapped(t *testing.T) {
	files, site := newSite(t)
	site.UID = 0
	if plan := byLandlock.Plan(files.Policy(workspaceOnly), site); plan.TrapReads == "" {
		t.Errorf("got %+v", plan)
	}
}

// Landlock's rules follow inodes, so it may allow no change that a rule by name could forbid.
func TestLandlockAllowsWritingOnlyToDevices(t *testing.T) {
	files, site := newSite(t)
	plan := byLandlock.Plan(files.Policy("files: {write: [., ~/notes, /dev/null]}"), site)
	writable := slices.DeleteFunc(plan.Domain.Roots, func(root landlock.Root) bool { return !root.Write })
	if len(writable) != 1 || writable[0].Path != "/dev/null" {
		t.Errorf("got %+v", writable)
	}
}

func TestLSMHasASecondLayerOnlyIfNothingCanBeGranted(t *testing.T) {
	const rules = "files: {write: [.], read: [~/data/*.csv], deny: [./secret]}"
	files, site := newSite(t)
	if plan := byLSM.Plan(files.Policy(rules), site); !plan.Domain.Absent() {
		t.Errorf("a sandbox that can be widened has the domain %+v", plan.Domain)
	}
	plan := byLSM.Plan(files.Policy(rules+"\ngrants: none"), site)
	if got := roots(plan, files.Home); !slices.Equal(got, []string{"~/data", "~/project"}) {
		t.Errorf("Landlock allows %q", got)
	}
	if plan.TrapFiles || plan.TrapReads != "" || plan.Hidden {
		t.Errorf("its broker has work with files: %+v", plan)
	}
}

func TestCanChange(t *testing.T) {
	const (
		hiding  = "files: {write: [.], deny: [./secret]}"
		wider   = "files: {write: [.], read: [~/data]}"
		keeping = "files: {write: [.], no_delete: [./sub]}"
		audited = "\naudit: {allowed: [read]}"
		all     = "\ngrants: all"
	)
	for name, row := range map[string]struct {
		engine            Engine
		old, next, refuse string
		hidden, warns     bool
	}{
		"protect more":     {engine: byLandlock, old: workspaceOnly, next: "files: {write: [.], protect: [./sub]}"},
		"hide, untrapped":  {engine: byLandlock, old: workspaceOnly, next: hiding, refuse: "cannot take that back"},
		"hide, trapped":    {engine: byLandlock, old: workspaceOnly + audited, next: hiding + audited, hidden: true},
		"widen, untrapped": {engine: byLandlock, old: workspaceOnly, next: wider, refuse: "the kernel fixed"},
		"widen, trapped":   {engine: byLandlock, old: workspaceOnly + audited, next: wider + audited, warns: true},
		"widen, prepared":  {engine: byLandlock, old: workspaceOnly + all, next: wider + all},
		"take a device":    {engine: byLandlock, old: "files: {write: [/dev/null]}", refuse: "write to /dev/null"},
		"keep":             {engine: byLandlock, old: workspaceOnly, next: keeping, refuse: "files.no_delete"},
		"deny a command":   {engine: byLandlock, next: "commands: {deny: [/bin/rm]}", refuse: "for commands"},
		"lsm: hide":        {engine: byLSM, old: workspaceOnly, next: hiding},
		"lsm: widen":       {engine: byLSM, old: workspaceOnly, next: wider},
		"lsm: keep":        {engine: byLSM, old: workspaceOnly, next: keeping, refuse: "files.no_delete"},
		"lsm: keep, all":   {engine: byLSM, old: workspaceOnly + all, next: keeping + all},
		"lsm: list them":   {engine: byLSM, old: all, next: "commands: {allow: [/bin/ls]}", refuse: "as a whole"},
	} {
		files, site := newSite(t)
		old := files.Policy(row.old)
		conditions, err := row.engine.CanChange(row.engine.Plan(old, site), old, files.Policy(row.next))
		switch {
		case (err == nil) != (row.refuse == ""), err != nil && !strings.Contains(err.Error(), row.refuse):
			t.Errorf("%s: got the error %v, want %q", name, err, row.refuse)
		case conditions.Hidden != row.hidden, len(conditions.Warnings) > 0 != row.warns:
			t.Errorf("%s: got %+v", name, conditions)
		}
	}
}

// A refusal must make one event: not none, and not one for each layer.
func TestBlame(t *testing.T) {
	files, site := newSite(t)
	plain := byLandlock.Plan(files.Policy(workspaceOnly), site)
	trapped := byLandlock.Plan(files.Policy("files: {write: [.], deny: [./secret]}"), site)
	layered := byLSM.Plan(files.Policy(workspaceOnly+"\ngrants: none"), site)
	for name, row := range map[string]struct{ got, want Refuser }{
		"unlisted":        {byLandlock.Blame(&plain, files.Home+"/notes", false), ByLandlock},
		"trapped":         {byLandlock.Blame(&trapped, files.Home+"/notes", false), ByEngine},
		"another process": {byLandlock.Blame(&plain, "/proc/1/environ", true), ByProcessCheck},
		"lsm, inside":     {byLSM.Blame(&layered, files.Workspace+"/secret", false), ByEngine},
		"lsm, outside":    {byLSM.Blame(&layered, files.Home+"/notes", false), ByLandlock},
	} {
		if row.got != row.want {
			t.Errorf("%s: got %d, want %d", name, row.got, row.want)
		}
	}
}

func TestASandboxIsAdoptedOnlyByItsOwnEngine(t *testing.T) {
	withoutLSM := &Host{NoLSM: errors.New("it is off")}
	for name, works := range map[Name]bool{Landlock: true, LSM: false, Auto: false, "": false} {
		if e, err := withoutLSM.Adopt(name); (err == nil) != works || works && e.Name() != name {
			t.Errorf("%q: got %v, %v", name, e, err)
		}
	}
}
