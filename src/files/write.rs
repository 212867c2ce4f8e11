use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use crate::Result;
use crate::error::Context;

/// Replaces a file in one step, so that no reader, crash or full disk sees half of it.
pub fn write_atomically(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        // A link is written through, and a device or a pipe, such as /dev/stdout, is never replaced.
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|file| !file.is_file()) {
            return fs::write(path, contents);
        }
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let mut draft = tempfile::Builder::new().make_in(create_parent(&path)?, |draft| File::create_new(draft))?;
        if let Some(existing) = existing {
            draft.as_file().set_permissions(existing.permissions())?;
        }
        draft.as_file_mut().write_all(contents.as_ref())?;
        draft.as_file().sync_data()?;
        draft.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().context(format_args!("cannot write {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    write_atomically(path, serde_json::to_string_pretty(value).context(path.display())? + "\n")
}

/// Waits for a lock among processes, which is held until the file is dropped.
pub fn lock(path: &Path) -> std::io::Result<File> {
    create_parent(path)?;
    let file = File::options().create(true).append(true).read(true).open(path)?;
    file.lock()?;
    Ok(file)
}

fn create_parent(path: &Path) -> std::io::Result<&Path> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(parent)?;
    Ok(parent)
}
