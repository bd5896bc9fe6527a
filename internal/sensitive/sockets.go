package sensitive

import (
	"slices"
	"strings"
)

var sockets = []struct {
	parts []string
	power string
}{
	{[]string{"docker.sock", "/docker/", "containerd", "podman", "crio.sock", "buildkit", "/lxd/", "/incus/", "libvirt", "snapd"},
		"It starts containers or machines, which is as good as root."},
	{[]string{"/ssh-", "ssh-agent", "ssh_agent", "/.ssh/", "gpg-agent", "/gnupg/", "/keyring/", "/gcr/", "1password"},
		"It signs and decrypts with the user's keys."},
	{[]string{"dbus", "/bus\x00", "/systemd/private"}, "It starts programs outside the sandbox."},
	{[]string{"/tmux-", "/screen/", "vscode-", "/emacs", "/nvim"}, "It runs commands in a terminal or editor outside the sandbox."},
	{[]string{".x11-unix", "/wayland-"}, "It reaches the desktop, with its keyboard and clipboard."},
}

// Socket says what a Unix socket gives to whoever connects, if that is known to undo a sandbox.
func Socket(name string) string {
	name = strings.ToLower(name) + "\x00"
	for _, s := range sockets {
		if slices.ContainsFunc(s.parts, func(part string) bool { return strings.Contains(name, part) }) {
			return s.power
		}
	}
	return ""
}
