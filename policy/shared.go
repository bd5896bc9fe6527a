package policy

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
)

// A scratch folder that the view does not cover is the real one, less the entries that are older than the sandbox's
// processes. Those are listed once, since an LSM program cannot learn when a file was made. An older entry lacks only
// the rights that the scratch folder gives, so whatever else allows it holds: the workspace, a pattern, a grant.

// These bound the older entries of one folder, and with that the time that a start takes.
const (
	maxOlderEntries = 5000
	maxOlderBytes   = 256 << 10 // of their names
)

const (
	olderReason = "This is older than the sandbox, in a shared temporary folder. " +
		"Name it with --allow-read or --allow-write."
	heldName = guardProfile + ":files[already open]"
)

var errTooManyOlder = fmt.Errorf("it holds more than %d, or their names take more than %d KiB",
	maxOlderEntries, maxOlderBytes>>10)

// HeldFile is a file that one of a sandbox's first processes has open.
type HeldFile struct {
	Path    string
	Writing bool
}

// olderEntries returns the rules that stand for a scratch rule whose resolved folder is shared: one that allows
// writing there, and those that leave out its older entries. bound holds the policy's other rules.
func (b *binder) olderEntries(scratch Rule, folder string, bound []Rule) ([]Rule, error) {
	write := scratch
	write.Kind, write.Pattern = FilesWrite, glob.Escape(folder)
	if b.site.Since.IsZero() {
		return []Rule{write}, nil
	}
	write.Shared = true
	if b.sharesAlready(folder) {
		return append([]Rule{write}, b.inForce.listedFor(scratch, folder)...), nil
	}
	rules := append([]Rule{write}, b.site.heldIn(scratch, folder)...)
	search := olderSearch{site: b.site, leading: leadingFolders(folder, slices.Concat(bound, rules))}
	if err := search.list(folder); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is shared with other programs, and its older entries cannot be "+
			"kept from the sandbox: %w; clear it out, share all of it with --allow-write %[1]s, "+
			"or use --profile strict", folder, err)
	}
	slices.Sort(search.found) // so that the next start can use the same automaton
	for _, name := range search.found {
		rules = append(rules, Rule{
			Kind: FilesOlder, Pattern: storable(glob.Escape(name)), Name: scratch.Name, Reason: olderReason,
			Entry: folder, Source: scratch.Source, Line: scratch.Line,
		})
	}
	return rules, nil
}

func (b *binder) sharesAlready(folder string) bool {
	return b.inForce != nil && slices.Contains(b.inForce.SharedScratch(), folder)
}

// SharedScratch returns the scratch folders that are the real ones, less their older entries.
func (r *Rules) SharedScratch() (folders []string) {
	for _, rule := range r.List {
		if folder, _ := glob.Literal(rule.Pattern); rule.Shared && !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	return folders
}

// listedFor returns the rules that a folder's first listing gave, as scratch's. A second listing would take in what the
// sandbox has moved there since, and lose what has been replaced.
func (r *Rules) listedFor(scratch Rule, folder string) (rules []Rule) {
	for _, rule := range r.List {
		if rule.Entry != folder || rule.Kind != FilesOlder && rule.Name != heldName {
			continue
		}
		if rule.Kind == FilesOlder {
			rule.Name = scratch.Name
		}
		rule.Source, rule.Line = scratch.Source, scratch.Line
		rules = append(rules, rule)
	}
	return rules
}

// heldIn returns the allowances that let the files in a folder which are open already be opened again.
func (s Site) heldIn(scratch Rule, folder string) (rules []Rule) {
	for _, file := range s.Held {
		if !glob.Within(path.Dir(file.Path), folder) || !utf8.ValidString(file.Path) {
			continue
		}
		rule := Rule{
			Kind: FilesRead, Pattern: glob.Escape(file.Path), Name: heldName,
			Entry: folder, Source: scratch.Source, Line: scratch.Line,
		}
		if file.Writing {
			rule.Kind = FilesWrite
		}
		rules = append(rules, rule)
	}
	return rules
}

// leadingFolders returns the folders in top that lie on the way to what an allowance names.
func leadingFolders(top string, rules []Rule) map[string]bool {
	leading := map[string]bool{}
	for _, rule := range rules {
		if pathKinds[rule.Kind].gives == 0 || !glob.Within(rule.Pattern, glob.Escape(top)) {
			continue
		}
		for above := path.Dir(rule.Pattern); above != "/"; above = path.Dir(above) {
			if name, plain := glob.Literal(above); plain {
				leading[name] = true
			}
		}
	}
	return leading
}

// olderSearch finds the older entries of a folder, and in place of a leading folder those of that.
type olderSearch struct {
	site    Site
	leading map[string]bool

	found []string
	size  int // of their names
}

func (s *olderSearch) list(folder string) error {
	dir, err := os.OpenFile(folder, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &stat); err != nil {
		return err
	}
	// In such a folder, the user cannot remove or move another's entry.
	sticky := stat.Mode&unix.S_ISVTX != 0 && stat.Uid != s.site.UID
	for {
		const batch = 1024
		names, err := dir.Readdirnames(batch)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, name := range names {
			if !s.counts(int(dir.Fd()), name, sticky) {
				continue
			}
			if err := s.add(path.Join(folder, name)); err != nil {
				return err
			}
		}
	}
}

// counts reports whether an entry is older, and within the user's reach. In doubt it is.
func (s *olderSearch) counts(dir int, name string, sticky bool) bool {
	const (
		flags  = unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_STATX_DONT_SYNC
		wanted = unix.STATX_TYPE | unix.STATX_MODE | unix.STATX_UID | unix.STATX_BTIME
	)
	var stat unix.Statx_t
	if err := unix.Statx(dir, name, flags, wanted, &stat); err != nil {
		return !errors.Is(err, unix.ENOENT)
	}
	theirs := s.site.UID != 0 && stat.Uid != s.site.UID
	closed := stat.Mode&0o077 == 0 || stat.Mode&unix.S_IFMT == unix.S_IFLNK // the group's bits bound any ACL
	if sticky && theirs && closed {
		return false
	}
	born := time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec))
	return stat.Mask&unix.STATX_BTIME == 0 || born.Before(s.site.Since)
}

func (s *olderSearch) add(name string) error {
	// A leading folder that cannot be listed is left out whole, which takes nothing from the allowance in it.
	if s.leading[name] {
		if err := s.list(name); err == nil || errors.Is(err, errTooManyOlder) {
			return err
		}
	}
	s.found = append(s.found, name)
	s.size += len(path.Base(name))
	if len(s.found) > maxOlderEntries || s.size > maxOlderBytes {
		return errTooManyOlder
	}
	return nil
}

// storable returns a bound pattern in a form that JSON keeps: quoted as in Go, if it is not UTF-8.
func storable(pattern string) string {
	if utf8.ValidString(pattern) {
		return pattern
	}
	return strconv.Quote(pattern)
}

// pathPattern undoes storable.
func (r Rule) pathPattern() string {
	if r.Kind != FilesOlder {
		return r.Pattern
	}
	if pattern, err := strconv.Unquote(r.Pattern); err == nil {
		return pattern
	}
	return r.Pattern
}
