package main

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

var (
	inDraft        = rules{flags: []string{"--draft"}}
	withCheckpoint = rules{flags: []string{"--checkpoint"}}
)

// selfTimed has a script print how many milliseconds it took.
func selfTimed(script string) string {
	return "start=$(date +%s%N); " + script + "; echo $((($(date +%s%N) - start) / 1000000))"
}

func startDraft(b *bench) (err error) {
	empty := &bench{suite: b.suite, User: new(*b.User)}
	if b.Workspace, err = b.bigTree(); err != nil {
		return err
	}
	err = errors.Join(
		empty.sh("git init -q"),
		empty.compare("draft-empty", []side{agentd}, inDraft, empty.spaced, "true"),
		b.compare("draft-big", []side{agentd}, inDraft, b.spaced, "true"))
	b.probes = append(b.probes, empty.probes...)
	return err
}

func unpackInDraft(b *bench) error {
	script := "d=$(mktemp -d -p .); " + selfTimed(unpackTree+" -C $d")
	return errors.Join(b.writeArchive(smallFiles),
		b.compare("unpack-draft", ownSides, inDraft, b.printedAfterSync, "sh", "-ec", script))
}

// buildInDraft has the build's cache and temporary files in the workspace, or it would write nothing there.
func buildInDraft(b *bench) error {
	const script = `d=$(mktemp -d -p "$PWD"); CGO_ENABLED=0 GOCACHE=$d GOTMPDIR=$d go build net/http`
	return b.compare("build-draft", ownSides, inDraft, b.timedAfter("true"), "sh", "-ec", script)
}

// repeatCheckpoint compares the time until the command runs with git's own.
func repeatCheckpoint(b *bench) (err error) {
	if b.Workspace, err = b.bigTree(); err != nil {
		return err
	}
	words, err := b.under(agentd, withCheckpoint, "date", "+%s%N")
	if err != nil {
		return err
	}
	b.add(unconfined, b.timed("git", "status", "--short"), "checkpoint", "checkpoint-run")
	b.addSeveral(agentd, []string{"checkpoint", "checkpoint-run"}, func() ([]float64, error) {
		began := time.Now()
		ran, err := b.printed(words...)()
		return []float64{(ran - float64(began.UnixNano())) / 1e6, float64(time.Since(began)) / 1e6}, err
	})
	first, err := b.timed(words...)()
	b.add(agentd, func() (float64, error) { return first, nil }, "checkpoint-first")
	unix.Sync()
	return err
}

// diffAndApply changes some files of each tree in a draft.
func diffAndApply(b *bench) (err error) {
	small := &bench{suite: b.suite, User: new(*b.User)}
	const plant = unpackTree + "; rm tree.tar; git init -q"
	if err := errors.Join(small.writeArchive(smallFiles), small.sh(plant)); err != nil {
		return err
	}
	if b.Workspace, err = b.bigTree(); err != nil {
		return err
	}
	small.addDiffAndApply("", 20)
	b.addDiffAndApply("-big", 20)
	b.addDiffAndApply("-many", 200)
	b.probes = append(b.probes, small.probes...)
	return nil
}

func (b *bench) addDiffAndApply(suffix string, folders int) {
	const edit = `for p in $(seq 0 %d); do for f in tree/group-$((p / 100))/package-$p/*; do echo more >>$f; done; done`
	b.addSeveral(agentd, []string{"draft-end" + suffix, "diff" + suffix, "apply" + suffix}, func() ([]float64, error) {
		script := fmt.Sprintf(edit, folders-1) + "; date +%s%N"
		ended, runErr := b.printed("agentctl", "run", "--draft", "--", "sh", "-ec", script)()
		end := (float64(time.Now().UnixNano()) - ended) / 1e6
		unix.Sync()
		diff, diffErr := b.timed("agentctl", "diff")()
		apply, err := b.timed("agentctl", "apply")()
		return []float64{end, diff, apply}, errors.Join(runErr, diffErr, err)
	})
}

func diffAndApplyRows() (rows []row) {
	for _, step := range [][2]string{{"draft-end", "a draft's end"}, {"diff", "diff"}, {"apply", "apply"}} {
		name := step[0]
		rows = append(rows,
			row{name, step[1] + ", 1,000 of 20,000 files changed", "ms", nil},
			row{name + "-big", "the same of 200,000", "ms", []ratio{{row: name, atMost: 1.5}}},
			row{name + "-many", "10,000 of 200,000", "ms", []ratio{{row: name + "-big"}}})
	}
	return rows
}
