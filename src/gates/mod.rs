//! Thresholds and comparisons, and the report that carries them. Nothing here knows how they are shown.

mod gate;
mod report;
mod ruling;

pub(crate) use gate::Bound;
pub use gate::{Gate, Group, NoWorse};
pub use report::Report;
pub use ruling::{Baselines, Finding, Pins, Ruling};
