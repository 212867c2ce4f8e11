//! From checkpoints to log-probabilities and new tokens. This is the only place with tensors, and it knows no text.

mod architecture;
mod blueprint;
mod checkpoint;
mod cpu;
mod custom;
mod decoder;
mod device;
mod distributions;
mod families;
mod generate;
mod hybrid;
mod network;
mod ops;
mod portable;
mod rotary;
mod sampling;
mod score;
mod slots;
#[cfg(test)]
mod tests;
mod verifier;

pub use blueprint::Blueprint;
pub use checkpoint::{Checkpoint, Config, Container};
pub use cpu::Instructions;
pub use custom::{CandleModel, Custom, KeyValueCache, LanguageModel, Logits};
pub use device::{Device, Kernels, Placement, Precision};
pub use distributions::Distributions;
pub use families::modern_llm::TOKENIZER as MODERN_LLM_TOKENIZER;
pub use generate::{GenerateRequest, Generated, generate};
pub use network::{Limits, Network, Prediction};
pub use sampling::Sampling;
pub use score::{ScoreRequest, score};
pub use verifier::Verifier;
