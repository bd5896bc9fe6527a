// Only an action in JavaScript can have a step at the job's end. The work is action.sh's.
const { spawn } = require("node:child_process");
const { signals } = require("node:os").constants;

const child = spawn("/bin/bash", [`${__dirname}/action.sh`, "main"], { stdio: "inherit" });
// A runner that cancels a job signals only this process.
for (const signal of ["SIGINT", "SIGTERM"]) {
  process.on(signal, () => child.kill(signal));
}
child.on("exit", (status, signal) => process.exit(status ?? 128 + signals[signal]));
