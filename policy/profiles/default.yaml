# Everyday work: base, temporary folders of the sandbox's own, and the usual caches. No network.
version: 1
extends: [base]
files:
  scratch:
    - /tmp
    - /var/tmp
    - /dev/shm
  cache:
    - ~/.{cache,npm,cargo,m2,gradle,ivy2,gem,nuget,dotnet,pub-cache}
    - ~/go/pkg
    - ~/.yarn/berry
    - ~/.bun/install/cache
    - ~/.bundle/cache
    - ~/.local/share/{gem,NuGet,virtualenv}
    - ~/.local/share/pnpm/store
    - ~/.local/state/pnpm
  # What shows through the caches. A sandbox without a view can change these, so programs are listed in base.
  read:
    - ~/.cache/{go-build,golangci-lint,pip,uv,node-gyp,yarn,pnpm,ccache,sccache,composer,coursier,zig}
    - ~/.cache/pypoetry/{cache,artifacts}
    - ~/.cache/deno/{npm,remote}
    - ~/go/pkg
    - ~/.npm/_cacache
    - ~/.yarn/berry
    - ~/.bun/install/cache
    - ~/.local/share/pnpm/store
    - ~/.cargo/{registry,git}
    - ~/.cargo/.{package,global}-cache*
    - ~/.m2/repository
    - ~/.gradle/caches
    - ~/.{ivy2,bundle}/cache
    - ~/.nuget/packages
    - ~/.pub-cache/hosted
