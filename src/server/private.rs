//! Keeps what Henge writes from the machine's other users.

use henge_base::{Result, err};
use rustix::fs::Mode;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The permission bits of the group and of everyone else.
const OTHERS: u32 = 0o077;

/// Makes every file and directory that this process creates from now on its user's alone, a library's too.
pub fn create_files_privately() {
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
}

/// Closes a data directory that was made by hand, copied, or written by an older release. The caller has made sure
/// that it is a node's, so that a mistyped `--data` changes no one else's files.
pub(crate) fn close_data_directory(directory: &Path) -> Result<()> {
    // A volume's top directory may belong to another user. Closing either it or all that it holds is enough.
    close(directory).or(close_contents(directory)).map_err(|error| {
        err!(IO_ERROR, "cannot make data directory {} private: {error}", directory.display())
            .with_hint("give it to the user that runs the node")
    })
}

fn close(path: &Path) -> io::Result<()> {
    let mode = fs::metadata(path)?.permissions().mode();
    if mode & OTHERS == 0 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(mode & !OTHERS))
}

/// A link, as to a log on another disk, has its target closed and is followed no further.
fn close_contents(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_name() == "lost+found" {
            continue;
        }

        let closed = close(&entry.path()).and_then(|()| match entry.file_type()?.is_dir() {
            true => close_contents(&entry.path()),
            false => Ok(()),
        });
        match closed {
            // The store is open, and may have removed the file meanwhile.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            closed => closed?,
        }
    }
    Ok(())
}
