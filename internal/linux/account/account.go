// Package account finds users and groups wherever the host keeps them. What /etc lacks it asks of getent, so that a
// static program also knows the users of SSSD, LDAP, winbind and systemd.
package account

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The files that hold the host's own users and groups.
const (
	UsersFile  = "/etc/passwd"
	GroupsFile = "/etc/group"
)

// askTime is how long a directory may take to answer.
const askTime = 3 * time.Second

// getentPaths stand in for the caller's PATH, which root must not trust.
var getentPaths = []string{"/usr/bin/getent", "/bin/getent", "/run/current-system/sw/bin/getent"}

// The fields of a line. The first three are the same for a user and a group.
const (
	nameField = iota
	passwordField
	idField
	gidField
	_
	homeField
	_
	userFields

	membersField = 3
	groupFields  = 4
)

// Account is a user's entry.
type Account struct {
	Name, Home string
	UID, GID   uint32
}

// Find returns the account that has a name or a uid.
func Find(key string) (_ Account, found bool) {
	entry := lookUp(read(UsersFile, userFields), key)
	if entry == nil {
		entry = askForUser(key)
	}
	if entry == nil {
		return Account{}, false
	}
	uid, hasUID := number(entry[idField])
	gid, hasGID := number(entry[gidField])
	return Account{Name: entry[nameField], Home: entry[homeField], UID: uid, GID: gid}, hasUID && hasGID
}

// askForUser returns the name services' entry, which may spell the name in another way.
func askForUser(key string) []string {
	if entries := parse(getent("passwd", key), userFields); len(entries) == 1 {
		return entries[0]
	}
	return nil
}

// Groups returns the account's groups, the main one first.
func (a Account) Groups() []uint32 {
	ids := strings.Fields(strings.TrimPrefix(getent("initgroups", a.Name), a.Name))
	for _, group := range read(GroupsFile, groupFields) { // the getent of musl has no initgroups
		if slices.Contains(strings.Split(group[membersField], ","), a.Name) {
			ids = append(ids, group[idField])
		}
	}
	groups := []uint32{a.GID}
	for _, id := range ids {
		if gid, ok := number(id); ok && !slices.Contains(groups, gid) {
			groups = append(groups, gid)
		}
	}
	return groups
}

func number(field string) (uint32, bool) {
	n, err := strconv.ParseUint(field, 10, 32)
	return uint32(n), err == nil
}

// lookUp takes a key of digits for an id, as getent does.
func lookUp(entries [][]string, key string) []string {
	field := nameField
	if _, isID := number(key); isID {
		field = idField
	}
	for _, entry := range entries {
		if entry[field] == key {
			return entry
		}
	}
	return nil
}

func read(file string, fields int) [][]string {
	text, _ := os.ReadFile(file) // a missing file has no entries
	return parse(string(text), fields)
}

func parse(text string, fields int) (entries [][]string) {
	for line := range strings.SplitSeq(text, "\n") {
		if entry := strings.Split(line, ":"); len(entry) == fields && !strings.HasPrefix(line, "#") {
			entries = append(entries, entry)
		}
	}
	return entries
}

// getent returns what the host's name services know of some keys, which may be nothing.
func getent(database string, keys ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), askTime)
	defer cancel()
	for _, program := range getentPaths {
		if _, err := os.Stat(program); err == nil {
			cmd := exec.CommandContext(ctx, program, append([]string{"--", database}, keys...)...)
			cmd.Env, cmd.WaitDelay = []string{}, time.Second
			out, _ := cmd.Output() // it fails if one key is unknown, and still prints the others
			return string(out)
		}
	}
	return ""
}
