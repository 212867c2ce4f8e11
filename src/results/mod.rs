//! Records, metrics, statistics and the snapshot's format. Nothing here knows how a score was made.

mod collapse;
mod comparison;
mod estimate;
mod item;
mod labels;
mod metric;
mod record;
#[cfg(test)]
mod simulation;
pub mod snapshot;
mod statistics;
#[cfg(test)]
mod tests;

pub use collapse::{Collapse, collapses};
pub use comparison::{Change, Comparison, Confidence, Verdict, compare, is_past_rounding};
pub use estimate::{Estimate, rounding_range};
pub use item::{Item, Measure};
pub use labels::confusion;
pub use metric::{Metric, Unit};
pub use record::{Metrics, Protocol, Record, without_nulls};
pub use statistics::bootstrap;
