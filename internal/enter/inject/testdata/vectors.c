// Keeps a pattern in SVE registers until SIGUSR1 comes, and exits with 0 if it is still there. With
// the argument "streaming" it does so in streaming mode, and with a row of ZA too.
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define LONGEST 256 // bytes in a vector

static volatile sig_atomic_t signalled;
static unsigned char pattern[LONGEST], z0[LONGEST], z31[LONGEST], p15[LONGEST], za[LONGEST];

// It is set once the registers are loaded. The test reads it, since a call would clear them.
static volatile int loaded;

static void note(int number)
{
	signalled = number;
}

int main(int argc, char **argv)
{
	struct sigaction action = { .sa_handler = note };
	long streaming = !strcmp(argv[1], "streaming"), length, mode = 0;

	for (int i = 0; i < LONGEST; i++)
		pattern[i] = i | 1;
	sigaction(SIGUSR1, &action, NULL);
	printf("%p\n", (void *)&loaded);
	fflush(stdout);
	asm volatile(".arch armv9-a+sme\n"
		     "	mov w12, #0\n"
		     "	cbz %[streaming], 1f\n"
		     "	smstart\n"
		     "	ldr za[w12, 0], [%[pattern]]\n"
		     "1:	ldr z0, [%[pattern]]\n"
		     "	ldr z31, [%[pattern]]\n"
		     "	ldr p15, [%[pattern]]\n"
		     "	mov w13, #1\n"
		     "	str w13, [%[loaded]]\n"
		     "2:	ldr w13, [%[signalled]]\n"
		     "	cbz w13, 2b\n"
		     "	str z0, [%[z0]]\n"
		     "	str z31, [%[z31]]\n"
		     "	str p15, [%[p15]]\n"
		     "	rdvl %[length], #1\n"
		     "	cbz %[streaming], 3f\n"
		     "	mrs %[mode], svcr\n"
		     "	str za[w12, 0], [%[za]]\n"
		     "	smstop\n"
		     "3:\n"
		     : [length] "=&r"(length), [mode] "+&r"(mode)
		     : [streaming] "r"(streaming), [pattern] "r"(pattern), [loaded] "r"(&loaded),
		       [signalled] "r"(&signalled), [z0] "r"(z0), [z31] "r"(z31), [p15] "r"(p15),
		       [za] "r"(za)
		     : "x12", "x13", "v0", "v31", "memory");
	if (memcmp(z0, pattern, length) || memcmp(z31, pattern, length) ||
	    memcmp(p15, pattern, length / 8))
		return 1;
	return streaming && (mode != 3 || memcmp(za, pattern, length)) ? 2 : 0;
}
