# Everyday work: base, temporary folders of the sandbox's own, and the usual caches. No network.
version: 1
extends: [base]
files:
  scratch:
    - /tmp
    - /var/tmp
    - /dev/shm
  cache:
    - ~/.{cache,npm,cargo}
    - ~/go/pkg
  # What shows through the caches. A sandbox without a view can change these, so list no programs here.
  read:
    - ~/.cache/{go-build,pip,uv,node-gyp,yarn,ccache}
    - ~/go/pkg
    - ~/.npm
    - ~/.cargo/{registry,git}
    - ~/.cargo/.{package,global}-cache*
