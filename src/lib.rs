#![doc = include_str!("../README.md")]

mod console;
mod data;
mod engine;
mod error;
mod files;
mod gates;
mod harness;
mod model;
pub mod modern_llm;
mod pattern;
mod render;
mod results;
mod stopwatch;
mod tasks;
mod variables;

pub use data::{Rows, Tokens, rows};
pub use engine::{CandleModel, Decoding, Device, LanguageModel, Logits, Precision};
pub use error::{Error, Result};
pub use gates::{Gate, Group, NoWorse, Report};
pub use harness::Eval;
pub use model::{AnyModel, CustomModel, Model, ModelOptions, Shard};
pub use render::Review;
pub use results::{Comparison, Estimate, Metric, Verdict};
#[doc(no_inline)]
pub use serde;
pub use tasks::{
    Answer, Benchmark, Case, Choice, Consistency, Fidelity, Generation, Grader, Gsm8k, Likelihood, Reranker, Shots,
    Sst2, Task, Training, Windows, lm_eval,
};

/// What most evals need, with each [`Metric`] under its own name.
pub mod prelude {
    #[doc(no_inline)]
    pub use crate::{
        Answer, Benchmark, Case, Choice, Consistency, CustomModel, Eval, Fidelity, Generation, Grader, Gsm8k,
        LanguageModel, Likelihood, Logits, Metric::*, Model, Report, Reranker, Result, Shots, Sst2, Task, Tokens,
        Training, Windows, lm_eval, rows,
    };
}

/// For `main!` alone. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use insta;

    pub use crate::harness::{Listed, Site, run};
}
