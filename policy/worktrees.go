package policy

import (
	"path/filepath"
	"slices"
	"unicode/utf8"
)

// Git prunes a linked worktree whose .git file it cannot find, and with it the worktree's index and logs. So where a
// cover hides that file, the view has an empty one. To protect git's own folder instead would make `git gc` fail.

// WorktreeLists returns the folders in which the workspace's repository and its submodules list their linked worktrees.
// They need not exist. Call it with the user's rights.
func WorktreeLists(site Site) (lists []string) {
	for _, dir := range findGit(site).places[placeGitDirs] {
		if !slices.Contains(lists, filepath.Dir(dir)) {
			lists = append(lists, filepath.Join(dir, "worktrees"))
		}
	}
	return lists
}

// WorktreeFile returns the resolved .git file that an entry of such a list names, if any, and whether that file points
// back. A sandbox may have written the entry, so its word alone counts for nothing.
func WorktreeFile(entry string) (name string, alive bool) {
	name = readPointer(filepath.Join(entry, "gitdir"), "")
	if filepath.Base(name) != ".git" {
		return "", false
	}
	return name, filepath.Base(readPointer(name, "gitdir: ")) == filepath.Base(entry)
}

// guardWorktrees returns the rules that keep the stand-ins in place, for the worktrees that are hidden at the start.
func (b *binder) guardWorktrees(bound []Rule) (guards []Rule) {
	covers := folderCovers(bound)
	if len(covers) == 0 || b.inForce != nil { // a reload keeps those of the start
		return nil
	}
	for _, name := range b.worktreeFiles() {
		guard := b.rules.guard(FilesProtect, name, worktreeGuard)
		cover, covered := innermost(covers, guard)
		shows := func(rule Rule) bool { return rule.Real && inside(guard, rule) && inside(rule, cover) }
		if covered && !slices.ContainsFunc(bound, shows) {
			guards = append(guards, guard)
		}
	}
	return guards
}

func (b *binder) worktreeFiles() (names []string) {
	entries, _ := b.place(placeGitDirs) // a fault stops the start only if a rule needs the place
	for _, entry := range entries {
		if name, alive := WorktreeFile(entry); alive && utf8.ValidString(name) {
			names = append(names, name)
		}
	}
	return names
}

// HiddenWorktrees returns the .git files of the linked worktrees that covers have hidden since the start.
func (r *Rules) HiddenWorktrees() (names []string) {
	for _, rule := range r.List {
		if rule.Guards == worktreeGuard {
			names = append(names, rule.Entry)
		}
	}
	return names
}
