package cli

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/cli/selfstart"
	"github.com/agentd/agentd/internal/linux/cgroup"
)

// needOutside says plainly what the daemon would refuse anyway.
func needOutside() error {
	if confined, _ := cgroup.Confined(os.Getpid()); confined {
		return errors.New("this is inside a sandbox, where agentctl can only explain denials, call tools and check policies; nothing inside may start or control one")
	}
	return nil
}

// connect returns a client for a daemon that is there. If none is, and no socket was named, root
// gets a private one.
func connect() (*api.Client, error) {
	if err := needOutside(); err != nil {
		return nil, err
	}
	client := api.NewClient(api.Socket())
	err := client.Connect()
	if err == nil || !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ECONNREFUSED) {
		return client, err
	}
	switch {
	case os.Getenv(api.SocketVariable) != "":
		return nil, fmt.Errorf("%w; start agentd with that socket, or unset %s", err, api.SocketVariable)
	case os.Geteuid() != 0:
		return nil, fmt.Errorf("%w; start the service with `sudo systemctl start agentd` or `sudo agentd`, or put sudo before this command to get a daemon for as long as it is needed", err)
	}
	return client, selfstart.Start(func() bool { return client.Connect() == nil })
}
