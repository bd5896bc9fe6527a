// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/*
 * The lsm engine: file, socket and process rules, judged in the kernel. One object serves every
 * kernel from 6.1; lsm.go chooses the programs that fit the running one's hooks.
 */
#include "lsm_files.h"
#include "lsm_metadata.h"
#include "lsm_names.h"
#include "lsm_owners.h"
#include "lsm_peers.h"
