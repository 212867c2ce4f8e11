//! Cases into requests, and answers into outcomes. Nothing here knows a tensor or a device.

mod benchmark;
mod case;
mod choice;
mod consistency;
mod fidelity;
mod focus;
mod generation;
mod grader;
mod gsm8k;
mod likelihood;
pub mod lm_eval;
mod number;
mod reranker;
mod run;
mod shots;
mod sst2;
mod task;
mod training;
mod windows;

pub use benchmark::Benchmark;
pub use case::Case;
pub use choice::{Answer, Choice};
pub use consistency::Consistency;
pub use fidelity::Fidelity;
pub use generation::Generation;
pub use grader::Grader;
pub use gsm8k::Gsm8k;
pub use likelihood::Likelihood;
pub use reranker::Reranker;
pub use shots::Shots;
pub use sst2::Sst2;
pub use task::Task;
pub use training::Training;
pub use windows::Windows;
