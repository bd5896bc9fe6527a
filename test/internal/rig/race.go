package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// A daemon that was built with -race goes on after a race, and most tests end theirs with SIGKILL. So neither a
// test nor an exit status would show the race: the daemons write their reports into the rig, and closing it fails.

const raceVariable = "GORACE"

// raceOptions is the value of raceVariable for every daemon. One that was built without -race ignores it.
func (r *Rig) raceOptions() string { return "atexit_sleep_ms=0 log_path=" + r.raceLog() }

// raceLog is the name of each file of reports, less a dot and the daemon's pid.
func (r *Rig) raceLog() string { return filepath.Join(r.Root, "race-report") }

// races returns the reports, if there are any.
func (r *Rig) races() error {
	files, err := filepath.Glob(r.raceLog() + ".*")
	for _, file := range files {
		report, readErr := os.ReadFile(file)
		err = errors.Join(err, readErr, fmt.Errorf("FAIL: a daemon has reported a race:\n%s", report))
	}
	return err
}
