// Packs an npm package for each binary, and the `hookproof` package, whose optional dependencies they are.
// Usage: node packaging/npm/pack.ts OUTPUT_DIRECTORY TARGET BINARY [TARGET BINARY]...
import { execFileSync, execSync } from "node:child_process";
import { chmodSync, copyFileSync, mkdirSync, mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join, resolve } from "node:path";

type Binary = { os: NodeJS.Platform; cpu: NodeJS.Architecture; path: string };
type Crate = {
  name: string;
  version: string;
  description: string;
  license: string;
  keywords: string[];
  repository: string | null;
};

const REPOSITORY_ROOT = join(import.meta.dirname, "../..");
const SYSTEMS = new Map<string, Binary["os"]>([["linux", "linux"], ["darwin", "darwin"], ["windows", "win32"]]);
const ARCHITECTURES = new Map<string, Binary["cpu"]>([["x86_64", "x64"], ["aarch64", "arm64"]]);

function parseBinaries([target, path, ...remaining]: string[]): Binary[] {
  if (!target || !path) throw new Error("usage: pack.ts OUTPUT_DIRECTORY TARGET BINARY [TARGET BINARY]...");
  const [architecture, , system] = target.split("-");
  const os = SYSTEMS.get(system);
  const cpu = ARCHITECTURES.get(architecture);
  if (!os || !cpu) throw new Error(`no npm platform is known for the target "${target}"`);
  return [{ os, cpu, path }, ...(remaining.length > 0 ? parseBinaries(remaining) : [])];
}

function readCrate(): Crate {
  const options = { cwd: REPOSITORY_ROOT, encoding: "utf8" } as const;
  const metadata = execFileSync("cargo", ["metadata", "--no-deps", "--format-version=1"], options);
  const crate = (JSON.parse(metadata).packages as Crate[]).find(({ name }) => name === "hookproof");
  if (!crate) throw new Error("the workspace has no crate named hookproof");
  return crate;
}

function writeTarball(outputDirectory: string, manifest: object, executablePath: string): void {
  using staging = mkdtempDisposableSync(join(tmpdir(), "hookproof-npm-"));
  writeFileSync(join(staging.path, "package.json"), `${JSON.stringify(manifest, null, 2)}\n`);
  for (const name of ["README.md", "LICENSE"]) copyFileSync(join(REPOSITORY_ROOT, name), join(staging.path, name));
  const stagedExecutable = join(staging.path, basename(executablePath));
  copyFileSync(executablePath, stagedExecutable);
  chmodSync(stagedExecutable, 0o755);
  // Through a shell, as npm is a batch file on Windows. The path is in the environment, so it needs no quoting.
  const env = { ...process.env, npm_config_pack_destination: resolve(outputDirectory) };
  execSync("npm pack --loglevel=warn", { cwd: staging.path, env, stdio: "inherit" });
}

const [outputDirectory, ...binaryArguments] = process.argv.slice(2);
const binaries = parseBinaries(binaryArguments);
const { name, version, description, license, keywords, repository } = readCrate();
const commonFields = { version, license, repository: repository ?? undefined };
const optionalDependencies: Record<string, string> = {};

mkdirSync(outputDirectory, { recursive: true });
for (const { os, cpu, path } of binaries) {
  const packageName = `${name}-${os}-${cpu}`;
  const manifest = {
    name: packageName,
    description: `The ${name} binary for ${os} on ${cpu}`,
    ...commonFields,
    os: [os],
    cpu: [cpu],
    // Yarn would otherwise keep the binary in a zip file.
    preferUnplugged: true,
  };
  writeTarball(outputDirectory, manifest, path);
  optionalDependencies[packageName] = version;
}
const launcherManifest = {
  name,
  description,
  keywords,
  ...commonFields,
  type: "module",
  bin: { [name]: "launcher.js" },
  engines: { node: ">=26" },
  optionalDependencies,
};
writeTarball(outputDirectory, launcherManifest, join(import.meta.dirname, "launcher.js"));
