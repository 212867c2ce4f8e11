//! Finding, reading, hashing and writing files, with no knowledge of what they mean.

mod digest;
mod folder;
mod hub;
mod input;
mod write;

pub use digest::{Digest, sha256};
pub use folder::Folder;
pub use input::Input;
pub use write::{lock, write_atomically};
