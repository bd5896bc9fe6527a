# Nothing is shared with other sandboxes: temporary files and caches live in a folder of the
# sandbox's own, which is destroyed with it.
version: 1
extends: [base]
grants: none
files:
  write:
    - $PRIVATE
    # POSIX semaphores and Python's shared memory can live nowhere else.
    - /dev/shm/{sem.,psm_}*
env:
  set:
    TMPDIR: $PRIVATE
    XDG_CACHE_HOME: $PRIVATE/cache
    GOCACHE: $PRIVATE/cache/go-build
    GOPATH: $PRIVATE/cache/go
    GOMODCACHE: $PRIVATE/cache/go/pkg/mod
    CARGO_HOME: $PRIVATE/cache/cargo
    npm_config_cache: $PRIVATE/cache/npm
