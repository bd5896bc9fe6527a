# Everyday work: base, the shared temporary folders, and the usual build caches. No network.
version: 1
extends: [base]
files:
  write:
    - /tmp
    - /var/tmp
    - /dev/shm
    - ~/.cache/{go-build,pip,uv,node-gyp,yarn,ccache}
    - ~/go/pkg
    - ~/.npm
    - ~/.cargo/{registry,git}
    - ~/.cargo/.{package,global}-cache*
