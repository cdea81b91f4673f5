#!/usr/bin/env node
// The `hookproof` command of the npm package. It runs the binary that this platform's optional dependency holds.
import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";

// hookproof's exit code for "not fully tested". Node's own 1 would mean that a check failed.
const EXIT_NOT_TESTED = 3;

/** @type {(message: string) => never} */
const exitWithError = (message) => {
  console.error(`error: ${message}`);
  process.exit(EXIT_NOT_TESTED);
};

/** @returns {string} */
function findBinary() {
  const packageName = `hookproof-${process.platform}-${process.arch}`;
  const fileName = process.platform === "win32" ? "hookproof.exe" : "hookproof";
  try {
    return fileURLToPath(import.meta.resolve(`${packageName}/${fileName}`));
  } catch {
    return exitWithError(
      `the package ${packageName}, which holds the binary, is not installed. ` +
        "Either optional dependencies were omitted, or this platform has no prebuilt binary",
    );
  }
}

const binary = findBinary();
const commandArguments = process.argv.slice(2);

if (process.platform === "win32") {
  // Windows has no execve. Its console sends Ctrl-C to both processes, and hookproof still has a report to write.
  process.on("SIGINT", () => {});
  const { status, error } = spawnSync(binary, commandArguments, { stdio: "inherit" });
  if (error) exitWithError(`cannot run ${binary}: ${error.message}`);
  process.exit(status ?? EXIT_NOT_TESTED);
}

if (!process.execve) exitWithError(`the launcher needs process.execve, which Node.js ${process.version} lacks`);
try {
  // The binary replaces this process, so it receives every signal, SIGKILL included, and sets the exit code.
  process.execve(binary, [binary, ...commandArguments]);
} catch (error) {
  exitWithError(`cannot run ${binary}: ${error}`);
}
