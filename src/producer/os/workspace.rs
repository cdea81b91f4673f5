//! The run's temporary directory, `{{dir}}`, and the accounts that can write to it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::{fs, io};

use tempfile::TempDir;

use crate::producer::file::TargetFile;
use crate::producer::lock;
#[cfg(unix)]
use hookproof_os::CleanupGuard;

/// A user other than hookproof's own.
#[derive(Clone)]
#[cfg_attr(not(unix), allow(dead_code, reason = "only Unix changes user"))]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
}

pub struct Workspace {
    pub path: std::path::PathBuf,
    directory: Mutex<Option<TempDir>>,
    /// Empty unless hookproof is root.
    accounts: BTreeMap<String, Account>,
    #[cfg(unix)]
    _cleanup_guard: Option<CleanupGuard>,
}

impl Workspace {
    pub fn create(file: &TargetFile) -> io::Result<Self> {
        let step_users = file.iter_steps().map(|(_, step)| &step.user);
        let mut accounts = BTreeMap::new();
        for name in file.process.iter().map(|process| &process.user).chain(step_users).flatten() {
            accounts.extend(find_account(name)?.map(|account| (name.clone(), account)));
        }
        let directory = tempfile::Builder::new().prefix("hookproof-").tempdir()?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::PermissionsExt;
            let mode = if accounts.len() > 1 { 0o1777 } else { 0o700 };
            fs::set_permissions(&directory, fs::Permissions::from_mode(mode))?;
        }
        if accounts.len() == 1 {
            set_owner(directory.path(), accounts.values().next())?;
        }
        Ok(Self {
            #[cfg(unix)]
            _cleanup_guard: CleanupGuard::for_directory(directory.path()),
            path: directory.path().into(),
            directory: Mutex::new(Some(directory)),
            accounts,
        })
    }

    /// The account to switch to for a `user` key, if any.
    pub fn get_account(&self, user: Option<&str>) -> Option<&Account> {
        self.accounts.get(user?)
    }

    /// Writes the file `name` and its parent directories as `owner`. Validation has ensured that `name` is inside the
    /// workspace.
    pub fn write_file(&self, name: &str, content: &str, owner: Option<&Account>) -> io::Result<()> {
        let path = self.path.join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&path, content)?;
        path.ancestors().take_while(|part| *part != self.path).try_for_each(|part| set_owner(part, owner))
    }

    pub fn remove(&self) -> io::Result<()> {
        match lock(&self.directory).take().map(TempDir::close) {
            // A teardown step may have removed it.
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

#[cfg(unix)]
fn find_account(name: &str) -> io::Result<Option<Account>> {
    if !nix::unistd::geteuid().is_root() {
        return Ok(None);
    }
    let user =
        nix::unistd::User::from_name(name)?.ok_or_else(|| io::Error::other(format!("there is no user `{name}`")))?;
    Ok(Some(Account { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw() }))
}

#[cfg(unix)]
fn set_owner(path: &Path, owner: Option<&Account>) -> io::Result<()> {
    owner.map_or(Ok(()), |owner| std::os::unix::fs::lchown(path, Some(owner.uid), Some(owner.gid)))
}

#[cfg(not(unix))]
fn find_account(_: &str) -> io::Result<Option<Account>> {
    Ok(None)
}

#[cfg(not(unix))]
fn set_owner(_: &Path, _: Option<&Account>) -> io::Result<()> {
    Ok(())
}
