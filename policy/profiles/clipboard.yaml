# A preset: the display server, which has the clipboard.
version: 1
extends: [base]
files:
  read: [~/.Xauthority]
sockets:
  allow: [$WAYLAND_DISPLAY, $DISPLAY]
network:
  # A display that ssh forwards.
  allow: [$DISPLAY]
