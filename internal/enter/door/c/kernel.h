/* SPDX-License-Identifier: MIT */
/* What the door would otherwise take from a C library: its entry point, and the kernel's interface. */
#pragma once

#define AF_UNIX 1
#define AT_EMPTY_PATH 0x1000
#define CAP_SYS_ADMIN 21
#define CAP_SYS_CHROOT 18
#define CAPABILITY_VERSION_3 0x20080522
#define CLONE_NEWIPC 0x08000000
#define CLONE_NEWNS 0x00020000
#define MSG_CMSG_CLOEXEC 0x40000000
#define MSG_CTRUNC 8
#define PR_SET_NO_NEW_PRIVS 38
#define PR_SET_PDEATHSIG 1
#define SCM_CREDENTIALS 2
#define SCM_RIGHTS 1
#define SIGKILL 9
#define SO_PASSCRED 16
#define SOCK_CLOEXEC 02000000
#define SOCK_SEQPACKET 5
#define SOL_SOCKET 1

struct cap_header {
	unsigned int version;
	int pid;
};

struct cap_data {
	unsigned int effective, permitted, inheritable;
};

struct cmsghdr {
	unsigned long size;
	int level, type;
};

struct msghdr {
	void *name;
	int name_size;
	void *data;
	unsigned long data_count;
	void *control;
	unsigned long control_size;
	unsigned int flags;
};

#define call(n, a, b, c, d, e) syscall(n, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e))

#if defined(__x86_64__)

enum {
	SYS_CAPGET = 125,
	SYS_CAPSET = 126,
	SYS_EXECVEAT = 322,
	SYS_EXIT_GROUP = 231,
	SYS_PRCTL = 157,
	SYS_RECVMSG = 47,
	SYS_SETNS = 308,
	SYS_SETSOCKOPT = 54,
	SYS_SOCKETPAIR = 53,
	SYS_WRITE = 1
};

__asm__(".globl _start; _start: mov (%rsp), %rdi; lea 8(%rsp), %rsi; call enter");

static long syscall(long number, long a, long b, long c, long d, long e)
{
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8)
			 : "rcx", "r11", "memory");
	return number;
}

#elif defined(__aarch64__)

enum {
	SYS_CAPGET = 90,
	SYS_CAPSET = 91,
	SYS_EXECVEAT = 281,
	SYS_EXIT_GROUP = 94,
	SYS_PRCTL = 167,
	SYS_RECVMSG = 212,
	SYS_SETNS = 268,
	SYS_SETSOCKOPT = 208,
	SYS_SOCKETPAIR = 199,
	SYS_WRITE = 64
};

__asm__(".globl _start\n_start: ldr x0, [sp]\nadd x1, sp, 8\nbl enter");

static long syscall(long number, long a, long b, long c, long d, long e)
{
	register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
	register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e;

	__asm__ volatile("svc 0"
			 : "+r"(x0)
			 : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4)
			 : "memory");
	return x0;
}

#endif
