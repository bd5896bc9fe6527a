# packaging/build sets the variables, and fills STAGE with packaging/install.
name: agentd
version: ${PACKAGE_VERSION}
version_schema: none
arch: ${ARCH}
section: admin
priority: optional
maintainer: The agentd project
homepage: https://github.com/agentd/agentd
license: MIT
description: |-
  Kernel confinement for AI coding agents
  agentd puts a process tree under a policy for files, hosts and system calls,
  and records every refusal. It needs Linux 6.1 or later.

contents:
  - {expand: true, src: "${STAGE}/usr/bin/*", dst: /usr/bin/}
  - {expand: true, src: "${STAGE}/usr/lib/systemd/system/*", dst: /usr/lib/systemd/system/}
  - {expand: true, src: "${STAGE}/usr/lib/sysusers.d/*", dst: /usr/lib/sysusers.d/}
  - {expand: true, src: "${STAGE}/usr/share/containers/oci/hooks.d/*", dst: /usr/share/containers/oci/hooks.d/}
  - {expand: true, src: "${STAGE}/usr/share/man/man1/*", dst: /usr/share/man/man1/}
  - {expand: true, src: "${STAGE}/usr/share/man/man8/*", dst: /usr/share/man/man8/}
  - {expand: true, src: "${STAGE}/usr/share/bash-completion/completions/*", dst: /usr/share/bash-completion/completions/}
  - {expand: true, src: "${STAGE}/usr/share/fish/vendor_completions.d/*", dst: /usr/share/fish/vendor_completions.d/}
  - {expand: true, src: "${STAGE}/usr/share/zsh/site-functions/*", dst: /usr/share/zsh/site-functions/, packager: rpm}
  - {expand: true, src: "${STAGE}/usr/share/zsh/site-functions/*", dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {expand: true, src: "${STAGE}/usr/share/doc/agentd", dst: /usr/share/doc/agentd, type: tree}
  - {expand: true, src: "${STAGE}/usr/share/doc/agentd/LICENSE", dst: /usr/share/doc/agentd/copyright, packager: deb}
  - {dst: /etc/agentd, type: dir}
  - {expand: true, src: "${STAGE}/etc/agentd/agentd.yaml", dst: /etc/agentd/agentd.yaml, type: config|noreplace}

scripts:
  postinstall: packaging/postinstall
  preremove: packaging/preremove
  postremove: packaging/postremove

overrides:
  deb:
    depends: ["libc6 (>= ${GLIBC})", libseccomp2 (>= 2.5.0), systemd | systemd-sysusers | passwd]
  rpm:
    depends: ["glibc >= ${GLIBC}", libseccomp.so.2()(64bit), (systemd or /usr/sbin/useradd)]

rpm:
  buildhost: localhost
