// SPDX-License-Identifier: MIT OR GPL-2.0-only

/*
 * The lsm engine: file, socket and process rules, judged in the kernel. One object serves every
 * kernel from 6.1; lsm.go chooses the programs that fit the running one's hooks.
 */
#include "files.h"
#include "metadata.h"
#include "names.h"
#include "owners.h"
#include "peers.h"
