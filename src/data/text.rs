use std::path::Path;

use serde::Deserialize;

use super::rows;
use crate::Result;
use crate::files::Input;

/// Tokenising takes about a hundred times a text's size in memory. More than this belongs in token shards.
const TEXT_LIMIT: u64 = 32 << 20;

#[derive(Deserialize)]
struct Line {
    text: String,
}

/// A text file, or the lines in the `text` column of a Parquet or JSON Lines file.
pub fn read_text(path: &Path) -> Result<String> {
    let file = Input::locate(path)?;
    if !["parquet", "jsonl"].contains(&file.extension().as_str()) {
        return file.text(TEXT_LIMIT);
    }
    // The Hub's WikiText has an empty row where the release has a line with one space.
    let line = |Line { text }| match text {
        text if text.is_empty() => " \n".to_owned(),
        text if text.ends_with('\n') => text,
        text => text + "\n",
    };
    let text: String = rows(path)?.map(line).collect();
    crate::error::ensure!(
        text.len() as u64 <= TEXT_LIMIT,
        "{file} has more text than the limit of {} MiB",
        TEXT_LIMIT >> 20
    );
    Ok(text)
}
