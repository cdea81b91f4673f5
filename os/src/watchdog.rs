//! Cleans up after a hookproof that was killed, and so ran no destructor.

use std::io::Write;
use std::path::Path;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::LazyLock;

/// Keeps a list of each kind of resource. When its input closes, it signals the groups, kills the tagged descendants of
/// the runs, and removes the directories and containers.
const SCRIPT: &str = r#"items=' '
while IFS= read -r line; do
  item=${line#?}
  case $line in
    +/*) set -- "$@" "$item" ;;
    -/*) for directory do shift; [ "$directory" = "$item" ] || set -- "$@" "$directory"; done ;;
    +*) items="$items$item " ;;
    -*) items="${items%% $item *} ${items#* $item }" ;;
  esac
done
for item in $items; do
  id=${item#*:}
  case $item in
    KILL:* | QUIT:*) kill -s "${item%:*}" -- "-$id" ;;
    run:*) for file in $(grep -ls "^Max file locks  *${id}[0-9]\{4\} " /proc/[0-9]*/limits); do
        file=${file#/proc/}; kill -s KILL "${file%/*}"
      done ;;
    container:*) name=${id%%@*} endpoint=${id#*@}
      { docker ${endpoint:+--host "$endpoint"} rm --force --volumes "$name" ||
        podman ${endpoint:+--url "$endpoint"} rm --force --volumes "$name"; } & ;;
  esac
done
case $items in *QUIT:*) sleep 2 ;; esac
for directory do rm -rf -- "$directory" || { sleep 1; rm -rf -- "$directory"; }; done"#;

/// The stdin of a shell that runs [`SCRIPT`], and reads EOF however hookproof exits.
static WATCHDOG: LazyLock<Option<ChildStdin>> = LazyLock::new(|| {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", SCRIPT, "hookproof-watchdog"]).current_dir("/");
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut shell, 0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()?.stdin
});

/// The longest write to a pipe that is atomic on every Unix, so that threads need no lock.
const MAX_LINE_BYTES: usize = 512;

/// The signal that stops a process whose data is about to be deleted.
#[derive(Clone, Copy)]
pub enum StopSignal {
    Kill,
    /// Lets the process free its shared memory, which SIGKILL would leak.
    Quit,
}

/// Registers a resource that the watchdog cleans up if hookproof is killed before this is dropped.
pub struct CleanupGuard(String);

impl CleanupGuard {
    pub fn for_group(leader: u32, signal: StopSignal) -> Self {
        Self::register(match signal {
            StopSignal::Kill => format!("KILL:{leader}"),
            StopSignal::Quit => format!("QUIT:{leader}"),
        })
    }

    pub fn for_run(run_id: u64) -> Self {
        Self::register(format!("run:{run_id}"))
    }

    /// `name` must have no whitespace, `@` or glob character. `endpoint` is the engine's URL; if the shell could misread
    /// it, the engine's client uses its default.
    pub fn for_container(name: &str, endpoint: &str) -> Self {
        let is_plain = endpoint.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/._-".contains(&byte));
        let is_usable = is_plain && endpoint.len() <= MAX_LINE_BYTES / 2;
        Self::register(format!("container:{name}@{}", if is_usable { endpoint } else { "" }))
    }

    /// Returns `None` if `path` is relative, too long, not UTF-8 or contains a newline, because the shell could misread
    /// it.
    pub fn for_directory(path: &Path) -> Option<Self> {
        let item = path.to_str().filter(|text| text.starts_with('/') && !text.contains('\n'))?;
        (item.len() + "+\n".len() <= MAX_LINE_BYTES).then(|| Self::register(item.to_owned()))
    }

    fn register(item: String) -> Self {
        let guard = Self(item);
        guard.send_command('+');
        guard
    }

    fn send_command(&self, sign: char) {
        if let Some(mut input) = WATCHDOG.as_ref() {
            input.write_all(format!("{sign}{}\n", self.0).as_bytes()).ok();
        }
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        self.send_command('-');
    }
}
