//! Hands a record's snapshot to insta, and words a mismatch ourselves.

use std::cell::Cell;
use std::panic;

use itertools::Itertools;

use super::Site;
use crate::Result;
use crate::files::shortened;
use crate::render::{changes, plain, summary_line};
use crate::results::snapshot::{self, Snapshot};
use crate::results::{Confidence, Record, compare};

thread_local!(static ASSERTING: Cell<bool> = const { Cell::new(false) });

/// insta prints a diff on stdout, which would spoil `--format json`, and then panics.
pub fn quieten_insta() {
    if std::env::var_os("INSTA_OUTPUT").is_none() {
        #[allow(unsafe_code)]
        // SAFETY: `main` calls this before any eval has run, so none of our threads exists yet.
        unsafe {
            std::env::set_var("INSTA_OUTPUT", "none");
        }
    }
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !ASSERTING.get() {
            usual(info);
        }
    }));
}

/// The failure, if insta rejects the snapshot.
pub fn assert(site: &Site, eval: &str, record: &Record) -> Result<Option<String>> {
    let path = site.snapshot(eval);
    // insta would take a file that it cannot read for a missing one.
    let old = path.exists().then(|| Snapshot::read(&path)).transpose()?;
    let text = snapshot::write(record, old.as_ref().map(|old| &old.record));
    let summary = match &old {
        Some(old) if Snapshot::parse(&text)?.digest == old.digest => Vec::new(),
        Some(old) => summary(&old.record, record),
        None => Vec::new(),
    };

    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(site.snapshot_folder());
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    if !summary.is_empty() {
        settings.set_description(summary.join(" | "));
    }
    ASSERTING.set(true);
    let asserted = panic::catch_unwind(panic::AssertUnwindSafe(|| {
        settings.bind(|| (site.assert_snapshot)(&site.stem(eval), &text))
    }));
    ASSERTING.set(false);

    let Err(payload) = asserted else { return Ok(None) };
    let (shown, message) = (shortened(&path).display(), super::trial::panic_message(&*payload));
    crate::error::ensure!(message.starts_with("snapshot assertion"), "{shown}: {message}");
    let headline = if old.is_some() {
        format!("the snapshot changed: {shown}")
    } else {
        format!("there is no snapshot yet: {shown}")
    };
    let accept = "`cargo insta review` or `cargo insta accept`, and commit the snapshot";
    let advice = match path.with_extension("snap.new").exists() {
        true => format!("help: if this is right, run {accept}"),
        false => format!(
            "help: under CI no snapshot is written. On your machine, run `cargo test --test {}`, then {accept}",
            site.target
        ),
    };
    Ok(Some([headline].into_iter().chain(summary.iter().map(|line| format!("  {line}"))).chain([advice]).join("\n")))
}

fn summary(old: &Record, new: &Record) -> Vec<String> {
    let lines = changes(old, new).iter().map(summary_line).collect_vec();
    let obstacle = || compare(old, new, *new.measured().first()?, None, Confidence::default()).err();
    if lines.is_empty() { obstacle().map(|cause| plain(&cause.to_string())).into_iter().collect() } else { lines }
}
