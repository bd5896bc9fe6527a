package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/git/remote"
)

// Remotes is what a sandbox has done to one repository's remotes. Its zero value is nothing.
type Remotes struct {
	// made are its own, whose addresses it may change.
	made map[string]bool
	// removed were the user's. One of them can come back only as it was.
	removed map[string]addresses
}

// HasRemoved reports whether the sandbox has removed or renamed one of the user's remotes.
func (r *Remotes) HasRemoved() bool { return len(r.removed) > 0 }

// addresses are those of one remote.
type addresses struct{ fetch, push []string }

func (a addresses) equal(b addresses) bool {
	return slices.Equal(a.fetch, b.fetch) && slices.Equal(a.push, b.push)
}

func (a addresses) all() []string { return slices.Concat(a.fetch, a.push) }

func remotesIn(list []setting) map[string]addresses {
	remotes := map[string]addresses{}
	for _, s := range list {
		a := remotes[s.owner()]
		switch s.key() {
		case "remote.*.url":
			a.fetch = append(a.fetch, s.value)
		case "remote.*.pushurl":
			a.push = append(a.push, s.value)
		default:
			continue
		}
		remotes[s.owner()] = a
	}
	return remotes
}

// change is one change of the settings, for judging what it adds.
type change struct {
	Judge
	// users are the user's remotes, also the removed ones, and remotes those that the change leaves.
	users, remotes map[string]addresses
	// old has the settings from before, and moved has them without their subsections.
	old, moved map[setting]bool
	// usersAddresses need not be within the sandbox's reach, so that such a remote can be renamed.
	usersAddresses map[string]bool
}

func (j Judge) judgeAdded(before, after []setting) error {
	if j.Remotes == nil {
		old := setOf(before)
		if i := slices.IndexFunc(after, func(s setting) bool { return s.section == "remote" && !old[s] }); i >= 0 {
			return fmt.Errorf("%s belongs in the repository's own settings; leave out --worktree", after[i])
		}
		j.Remotes = &Remotes{}
	}
	c := change{Judge: j, users: remotesIn(before), remotes: remotesIn(after), old: setOf(before)}
	maps.DeleteFunc(c.users, func(name string, _ addresses) bool { return j.Remotes.made[name] })
	maps.Copy(c.users, j.Remotes.removed)
	c.moved, c.usersAddresses = map[setting]bool{}, map[string]bool{}
	for _, s := range before {
		s.subsection = ""
		c.moved[s] = true
	}
	for _, name := range slices.Sorted(maps.Keys(c.users)) {
		maps.Copy(c.usersAddresses, setOf(c.users[name].all()))
		if now, stays := c.remotes[name]; stays && !now.equal(c.users[name]) {
			return fmt.Errorf("%s is the address of a remote that the user made; add one of another name",
				c.changedAddress(name))
		}
	}
	for _, s := range after {
		if err := c.judge(s); err != nil {
			return err
		}
	}
	c.remember()
	return nil
}

func (c *change) changedAddress(name string) setting {
	s := setting{section: "remote", subsection: name, name: "url"}
	if slices.Equal(c.users[name].fetch, c.remotes[name].fetch) {
		s.name = "pushurl"
	}
	return s
}

func (c *change) judge(s setting) error {
	key := s.key()
	_, isUsers := c.users[s.owner()]
	_, namesRemote := c.remotes[s.value]
	withoutOwner := s
	withoutOwner.subsection = ""
	switch {
	case slices.Contains(promisorKeys, key) && (!c.old[s] || !isUsers):
		return c.judgePromisor(s)
	case c.old[s] && (isUsers || !slices.Contains(pushKeys, key)): // for those, the address may have changed
		return nil
	case s.section == "remote" && strings.Contains(s.subsection, ":"): // git would use it for that very address
		return fmt.Errorf("%s names a remote like an address", s)
	case slices.Contains(nameKeys, key) && (namesRemote || s.value == "."):
		return nil
	case slices.Contains(nameKeys, key), slices.Contains(addressKeys, key):
		return c.judgeAddress(s)
	case s.isHarmless(), slices.Contains(pushKeys, key) && !isUsers && !c.leadsToUsers(s.owner()):
		return nil
	case s.section == "branch" && s.subsection != "" && c.moved[withoutOwner]:
		return nil
	case c.moved[withoutOwner] && c.isRenamed(s.owner()):
		return nil
	}
	return notHarmless(s)
}

// isOwn reports whether a remote has none of the addresses of the user's.
func (c *change) isOwn(name string) bool {
	isUsers := func(address string) bool { return c.usersAddresses[address] }
	return !slices.ContainsFunc(c.remotes[name].all(), isUsers)
}

// leadsToUsers reports whether a remote is, or could later become, one of the user's in another spelling.
func (c *change) leadsToUsers(name string) bool {
	for users := range c.usersAddresses {
		if slices.ContainsFunc(c.remotes[name].all(), func(own string) bool { return remote.Same(own, users) }) {
			return true
		}
	}
	return len(c.remotes[name].fetch) == 0
}

// isRenamed reports whether a remote is one of the user's that this change takes its old name from.
func (c *change) isRenamed(name string) bool {
	for old, a := range c.users {
		if _, stays := c.remotes[old]; !stays && a.equal(c.remotes[name]) {
			return true
		}
	}
	return false
}

func (c *change) judgeAddress(s setting) error {
	if c.usersAddresses[s.value] {
		return nil
	}
	a, err := remote.Parse(s.value)
	if err == nil {
		err = c.MayReach(a)
	}
	if err != nil {
		return fmt.Errorf("%s names a place that the sandbox may not reach: %w", s, err)
	}
	return nil
}

// judgePromisor is for the remote of a partial clone, from which even `git log` fetches. A folder could be one whose
// settings are not guarded.
func (c *change) judgePromisor(s setting) error {
	isRemote := func(value string) bool {
		a, err := remote.Parse(value)
		return err == nil && a.Scheme != remote.Local
	}
	fetch := c.remotes[s.owner()].fetch
	if len(fetch) == 0 || !isRemote(fetch[0]) {
		return fmt.Errorf("%s would have git fetch from a folder unasked; clone it without --filter", s)
	}
	return nil
}

func (c *change) remember() {
	r := c.Remotes
	r.made, r.removed = map[string]bool{}, map[string]addresses{}
	for name, a := range c.users {
		if _, stays := c.remotes[name]; !stays {
			r.removed[name] = a
		}
	}
	for name := range c.remotes {
		_, isUsers := c.users[name]
		r.made[name] = !isUsers && c.isOwn(name)
	}
}
