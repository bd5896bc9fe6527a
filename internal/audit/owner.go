package audit

import (
	"cmp"
	"fmt"
)

// Owner says for people whose sandbox it is, as in "dev in container 4f1c2a9be07d".
func (s Sandbox) Owner() string {
	user := cmp.Or(s.User, fmt.Sprint("uid ", s.UID))
	if s.Container == "" {
		return user
	}
	return user + " in container " + s.Container
}
