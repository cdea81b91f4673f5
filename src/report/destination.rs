//! Resolves an output path and writes to it atomically, so that a failure leaves an existing file intact.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{self, Component, Path, PathBuf};

use tempfile::NamedTempFile;

const MAX_SYMLINK_DEPTH: usize = 40;

#[derive(PartialEq)]
pub enum OutputDestination {
    Stdout,
    /// A device or a pipe, which must be written to and never replaced.
    Stream(PathBuf),
    /// A file, with links followed.
    File(PathBuf),
}

impl OutputDestination {
    pub fn is_stdout(path: &Path) -> bool {
        path == "-" || path == "/dev/stdout"
    }

    /// Classifies `path`, and creates its parent directory if it is a new file.
    pub fn from_path(path: &Path) -> io::Result<Self> {
        let build_directory_error =
            || io::Error::new(io::ErrorKind::IsADirectory, "the path is a directory, not a file");
        if Self::is_stdout(path) {
            Ok(Self::Stdout)
        } else if path.is_dir() || path.to_string_lossy().ends_with(path::is_separator) {
            Err(build_directory_error())
        } else if path == "/dev/stderr" || path.starts_with("/dev/fd") {
            // These may lead to a log that the shell has opened.
            Ok(Self::Stream(path.into()))
        } else if path.is_file() {
            path.canonicalize().map(Self::File)
        } else if path.try_exists()? {
            Ok(Self::Stream(path.into()))
        } else {
            path.file_name().ok_or_else(build_directory_error)?;
            let path = resolve_path(path)?;
            fs::create_dir_all(path.parent().ok_or_else(build_directory_error)?)?;
            Ok(Self::File(path))
        }
    }

    pub fn verify_writable(self) -> io::Result<Self> {
        if let Self::File(path) = &self {
            // An empty file fits even on a full disk.
            create_sibling_temp_file(path)?.as_file().write_all(b" ")?;
            if path.try_exists()? {
                File::options().append(true).open(path)?;
            }
        }
        Ok(self)
    }

    pub fn write_text(&self, text: &str) -> io::Result<()> {
        match self {
            Self::Stdout => write_to_stream(io::stdout(), text),
            Self::Stream(path) => write_to_stream(File::options().append(true).open(path)?, text),
            Self::File(path) => {
                let temp_file = create_sibling_temp_file(path)?;
                let mut file = temp_file.as_file();
                if let Ok(metadata) = path.metadata() {
                    // Not every file system has permissions.
                    let _ = file.set_permissions(metadata.permissions());
                }
                file.write_all(text.as_bytes())?;
                // A network file system reports a full disk only on sync.
                file.sync_data()?;
                temp_file.persist(path)?;
                Ok(())
            }
        }
    }
}

/// The absolute path without symbolic links or `..`. Unlike `fs::canonicalize`, it accepts a path that does not exist.
pub fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    resolve_absolute_path(&path::absolute(path)?, 0)
}

fn resolve_absolute_path(path: &Path, symlink_depth: usize) -> io::Result<PathBuf> {
    if symlink_depth > MAX_SYMLINK_DEPTH {
        return Err(io::Error::other(format!("the path has more than {MAX_SYMLINK_DEPTH} symbolic links")));
    }
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            resolved.pop();
            continue;
        }
        let next = resolved.join(component);
        resolved = match (next.canonicalize(), next.read_link()) {
            (Ok(canonical), _) if next.is_absolute() => canonical,
            (Err(_), Ok(link_target)) => resolve_absolute_path(&resolved.join(link_target), symlink_depth + 1)?,
            _ => next,
        };
    }
    Ok(resolved)
}

/// Uses default permissions, because those of a temporary file would hide the report from other users.
fn create_sibling_temp_file(path: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().make_in(path.parent().unwrap_or(path), |temp_path| File::create_new(temp_path))
}

/// Ignores `BrokenPipe`, which means that a reader such as `head` needs no more output.
pub fn write_to_stream(mut stream: impl Write, text: &str) -> io::Result<()> {
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
