version: 1
extends: []
files:
  read: [/usr, /etc, /proc, /bin, /lib, /lib64]
  write: [/dev/null]
  protect: [./.editor]
syscalls:
  deny: [sysinfo]
env:
  drop: ["TEAM_*"]
