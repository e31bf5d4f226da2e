//! Why a state folder cannot be used.

use std::io;
use std::path::{Path, PathBuf};

use super::rows::Unreadable;

/// Why a state folder cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The folder cannot be made, opened or locked.
    #[error("cannot use the state folder {}: {cause}", folder.display())]
    #[non_exhaustive]
    Folder {
        /// The folder.
        folder: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// Another flowsnap has the folder, in this process or another.
    #[error("another flowsnap daemon uses the state folder {}", folder.display())]
    #[non_exhaustive]
    InUse {
        /// The folder.
        folder: PathBuf,
    },
    /// The file in the folder cannot be made, read or opened.
    #[error("cannot use the state file {}: {cause}", file.display())]
    #[non_exhaustive]
    File {
        /// The file.
        file: PathBuf,
        /// What went wrong.
        cause: String,
    },
    /// A newer flowsnap has stored something that this one cannot read. The file is as it was.
    #[error("the state file {} has format {format}, from a newer flowsnap", file.display())]
    #[non_exhaustive]
    Newer {
        /// The file.
        file: PathBuf,
        /// Its format.
        format: u64,
    },
    /// The file fails its checks. It is as it was.
    #[error("the state file {} is damaged: {cause}", file.display())]
    #[non_exhaustive]
    Damaged {
        /// The file.
        file: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A write failed, as on a full disk.
    #[error("cannot write {}: {cause}", file.display())]
    #[non_exhaustive]
    Write {
        /// The file.
        file: PathBuf,
        /// What went wrong.
        cause: String,
    },
}

impl Error {
    pub(super) fn unusable(file: &Path, cause: impl Into<redb::Error>) -> Self {
        Self::File { file: file.to_owned(), cause: cause.into().to_string() }
    }

    pub(super) fn unreadable(file: &Path, why: Unreadable) -> Self {
        match why {
            Unreadable::Newer(format) => Self::Newer { file: file.to_owned(), format },
            Unreadable::Damaged(cause) => Self::Damaged { file: file.to_owned(), cause },
        }
    }
}
