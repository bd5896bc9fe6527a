#!/bin/sh
# Builds the door for each architecture. The programs are committed, so that Go alone builds agentd.
set -eu
for pair in amd64:x86_64 arm64:aarch64; do
	clang-19 --target="${pair#*:}-linux-none" -Os -Wall -Wextra -Werror -ffreestanding -nostdlib -static-pie \
		-fno-stack-protector -fno-asynchronous-unwind-tables -fno-ident -fvisibility=hidden -fuse-ld=lld \
		-Wl,--build-id=none,-z,noexecstack -o "obj/${pair%:*}" c/door.c
	llvm-strip-19 --strip-sections "obj/${pair%:*}"
	chmod 644 "obj/${pair%:*}"
done
