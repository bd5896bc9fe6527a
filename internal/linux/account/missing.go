package account

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// A directory is asked about one user once in keepTime, however many sandboxes start.
const keepTime, maxKept = time.Minute, 1024

// Lines are entries in the form of [UsersFile] and of [GroupsFile]. They hold no password.
type Lines struct{ Users, Groups string }

type answer struct {
	Lines
	until time.Time
}

// Directory remembers what the name services have said. Its zero value is ready.
type Directory struct {
	mu      sync.Mutex
	answers map[string]answer
}

// Missing returns the entries for a user and their groups that the name services have, and the files in /etc lack.
func (d *Directory) Missing(uid uint32, gids []uint32) Lines {
	users, groups := read(UsersFile, userFields), read(GroupsFile, groupFields)
	user := lookUp(users, fmt.Sprint(uid))
	var lacking []string
	for _, gid := range gids {
		if id := fmt.Sprint(gid); lookUp(groups, id) == nil && !slices.Contains(lacking, id) {
			lacking = append(lacking, id)
		}
	}
	if user != nil && lacking == nil {
		return Lines{}
	}
	question := fmt.Sprint(uid, user, lacking)
	lines, known := d.recall(question)
	if !known {
		lines = ask(fmt.Sprint(uid), user, lacking)
		d.remember(question, lines)
	}
	return lines
}

// ask asks about a user, unless their entry is given, and about some groups.
func ask(uid string, user, gids []string) (lines Lines) {
	if user == nil {
		user = askForUser(uid)
		lines.Users = line(user)
	}
	if user == nil || gids == nil {
		return lines
	}
	var groups strings.Builder
	for _, group := range parse(getent("group", gids...), groupFields) {
		group[membersField] = user[nameField] // a directory's groups can have thousands
		groups.WriteString(line(group))
	}
	lines.Groups = groups.String()
	return lines
}

func line(entry []string) string {
	if entry == nil {
		return ""
	}
	entry[passwordField] = "x" // NIS gives the hash
	return strings.Join(entry, ":") + "\n"
}

func (d *Directory) recall(question string) (_ Lines, known bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	a := d.answers[question]
	return a.Lines, time.Now().Before(a.until)
}

func (d *Directory) remember(question string, lines Lines) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.answers == nil || len(d.answers) == maxKept {
		d.answers = map[string]answer{}
	}
	d.answers[question] = answer{lines, time.Now().Add(keepTime)}
}
