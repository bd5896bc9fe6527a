# Joins every policy, and nothing lifts it: without these, the other rules would not hold.
version: 1
extends: []
files:
  protect:
    - path: /sys
      reason: Control groups and kernel settings reach past the sandbox.
    - path: /proc/{sys,sysrq-trigger,irq,bus,fs}
      reason: Kernel settings reach past the sandbox.
    - path: ~/.config/agentd/projects
      reason: Later sandboxes would get the rules that are saved here.
sockets:
  deny:
    - path: /run/systemd/resolve
      reason: &lookups This service would look up names past the sandbox's filter; programs fall back to DNS.
      quiet: true
    - {path: /run/nscd, reason: *lookups, quiet: true}
    - {path: /run/avahi-daemon, reason: *lookups, quiet: true}
syscalls:
  deny:
    - {name: mount, reason: &mounts "Rules judge paths, and a mount would give a file another one."}
    - {name: umount2, reason: *mounts}
    - {name: pivot_root, reason: *mounts}
    - {name: chroot, reason: *mounts}
    - {name: open_tree, reason: *mounts}
    - {name: open_tree_attr, reason: *mounts}
    - {name: move_mount, reason: *mounts}
    - {name: mount_setattr, reason: *mounts}
    - {name: fsopen, reason: *mounts}
    - {name: fsconfig, reason: *mounts}
    - {name: fsmount, reason: *mounts}
    - {name: fspick, reason: *mounts}
    - {name: setns, reason: Another namespace has other files and another network.}
    - {name: open_by_handle_at, reason: &unnamed "It opens a file without a path, past the file rules."}
    - {name: uselib, reason: *unnamed}
    - {name: fanotify_init, reason: *unnamed}
    - {name: bpf, reason: BPF programs and maps are what confines the sandbox.}
    - {name: io_uring_setup, quiet: true, reason: &uring "io_uring opens files and sockets without the system calls that agentd checks; programs fall back to those."}
    - {name: io_uring_enter, quiet: true, reason: *uring}
    - {name: io_uring_register, quiet: true, reason: *uring}
    - name: landlock_create_ruleset
      quiet: true
      reason: &inner An inner Landlock sandbox would not hold, since agentd changes files on its behalf; turn the inner one off.
    - {name: landlock_restrict_self, reason: *inner}
