package main

import "errors"

const (
	gitFiles = 2000

	makeRepository = `git config --global user.name dev; git config --global user.email dev@ok.test
		git config --global gc.auto 0; git config --global maintenance.auto false
		git init -q; ` + unpackTree + `; git add tree; git commit -qm first; git gc -q`
)

// gitWork has each script time itself.
func gitWork(row, script string) func(*bench) error {
	script = selfTimed(script)
	return func(b *bench) error {
		if err := b.writeArchive(gitFiles); err != nil {
			return err
		}
		return errors.Join(b.sh(makeRepository),
			b.compare(row, ownSides, rules{}, b.printedAfterSync, "sh", "-ec", script))
	}
}
