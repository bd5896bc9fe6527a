package sensitive

import (
	"path"
	"strings"
)

const containers = "It starts containers or machines outside the sandbox, with any of the host's files, which is as " +
	"good as root. Start those that the task needs outside and allow their ports, as with --allow-host " +
	"localhost:5432, or offer one fixed command under the policy's tools."

// ContainerSocket reports whether a socket is Docker's, or of its kind.
func ContainerSocket(name string) bool { return Socket(name) == containers }

// sockets are those that are known to undo a sandbox, by parts of their names in lower case. A NUL
// stands for the end of the name.
var sockets = []struct{ parts, power string }{
	{"docker.sock /docker/ containerd podman crio.sock buildkit /lxd/ /incus/ libvirt snapd",
		containers},
	{"/ssh- ssh-agent ssh_agent /.ssh/ gpg-agent /gnupg/ /keyring/ /gcr/ 1password",
		"It signs and decrypts with the user's keys."},
	{"/codex-daemon- /app-server-control/ /app-server-daemon/",
		"It runs Codex's commands outside the sandbox, unless Codex is started with --no-daemon."},
	{"dbus /bus\x00 /systemd/private supervisor.sock supervisord.sock /.pm2/ watchman",
		"It starts programs outside the sandbox."},
	{"/tmux- /screen/ /zellij /wezterm/ kitty vscode- /emacs /nvim",
		"It runs commands in a terminal or editor outside the sandbox."},
	{".x11-unix /wayland- sway-ipc /i3/ /hypr/",
		"It reaches the desktop, with its keyboard and clipboard."},
}

// Socket says what a Unix socket gives to whoever connects, if that is known to undo a sandbox.
func Socket(name string) string {
	name = strings.ToLower(name) + "\x00"
	for _, s := range sockets {
		for part := range strings.FieldsSeq(s.parts) {
			if strings.Contains(name, part) {
				return s.power
			}
		}
	}
	return ""
}

// dataSockets match the last component of the sockets of databases, caches and logs, in lower case.
var dataSockets = []string{
	".s.pgsql.*", "mysql*.sock", "mariadb*.sock", "mongodb-*.sock", "memcached*.sock", "db.sock",
	"log", "dev-log", "syslog", "statsd.sock", "dsd.socket",
}

// DataSocket reports whether a socket has the name of one that only stores or serves data. No other
// is ever advised: any program can run commands for its clients, under any name, so no list of
// those can be complete.
func DataSocket(name string) bool {
	return Socket(name) == "" && MatchesAny(dataSockets, strings.ToLower(path.Base(name)))
}
