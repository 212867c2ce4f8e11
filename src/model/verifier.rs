//! Modern LLM's verifier, on text.

use std::path::Path;

use super::tokenizer::ModelIds;
use super::{ModelOptions, Tokenizer};
use crate::Result;
use crate::engine::{self, Checkpoint};
use crate::error::ensure;
use crate::files::Digest;

pub struct Verifier {
    /// Of its weights.
    pub digest: String,
    name: String,
    network: engine::Verifier,
    tokenizer: Tokenizer,
}

impl Verifier {
    pub fn open(path: &Path, options: &ModelOptions) -> Result<Self> {
        let checkpoint = Checkpoint::open(path, None)?;
        let digest = Digest::default().json(&checkpoint.digests()?).hex();
        let network = engine::Verifier::load(checkpoint, &options.placement()?)?;
        let tokenizer = Tokenizer::open(options.tokenizer.as_deref().unwrap_or(Path::new(engine::MODERN_LLM_TOKENIZER)), ModelIds::default())?;
        tokenizer.checked()?;
        Ok(Self { digest, name: path.display().to_string(), network, tokenizer })
    }

    /// Each text's probability of being correct, and whether its start was cut.
    pub fn score(&self, texts: &[String]) -> Result<Vec<(f64, bool)>> {
        let (name, vocabulary) = (&self.name, self.network.vocabulary);
        let keep_end = |text: &String| {
            let mut tokens = self.tokenizer.encode(text)?;
            ensure!(!tokens.is_empty(), "{name} cannot score an empty text");
            ensure!(tokens.iter().all(|&token| (token as usize) < vocabulary), "{name} has a vocabulary of {vocabulary}, which is not the tokenizer's");
            let excess = tokens.len().saturating_sub(self.network.context);
            Ok((tokens.split_off(excess), excess > 0))
        };
        let (tokens, truncated): (Vec<Vec<u32>>, Vec<bool>) = texts.iter().map(keep_end).collect::<Result<_>>()?;
        Ok(self.network.score(&tokens)?.into_iter().zip(truncated).collect())
    }
}
