// It loads no other file: Node would then read a package.json, which a sandbox may have written.
const { spawnSync } = require("node:child_process");

const { status } = spawnSync("/bin/bash", [`${__dirname}/action.sh`, "post"], { stdio: "inherit" });
process.exit(status ?? 1);
