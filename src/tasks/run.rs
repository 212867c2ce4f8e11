//! What every task does around its own scoring: ids, the choice of one case, the scan, and the record.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::focus::Focus;
use crate::Result;
use crate::data::{Tokens, scan};
use crate::error::ensure;
use crate::gates::Report;
use crate::model::{AnyModel, Asker};
use crate::results::{Item, Protocol, Record};
use crate::stopwatch::{Stopwatch, untimed};

/// Training data to scan for the items of an eval.
#[derive(Clone, Debug)]
#[must_use]
pub struct Training {
    tokens: Tokens,
    ngram: usize,
}

impl Training {
    /// The tokens must be from the tokenizer of the model under test.
    pub fn new(tokens: impl Into<Tokens>) -> Self {
        Self { tokens: tokens.into(), ngram: 13 }
    }

    /// How many tokens in a row make an overlap. The default is 13.
    pub fn ngram(self, ngram: usize) -> Self {
        Self { ngram, ..self }
    }
}

pub struct Run<'a> {
    pub asker: Asker<'a>,
    pub summary: Map<String, Value>,
    pub focus: Focus,
    stopwatch: Stopwatch,
}

impl<'a> Run<'a> {
    pub fn start(model: &'a dyn AnyModel, task: &str) -> Result<Self> {
        let focus = Focus::from_variable()?;
        let mut asker = Asker::new(model, task)?;
        asker.shows_requests = focus.is_set();
        Ok(Self { asker, summary: Map::new(), focus, stopwatch: Stopwatch::start() })
    }

    /// Gives each item its overlap with the training data, or null.
    pub fn scan(&mut self, training: &Training, tokens: &[Vec<u32>], items: &mut [Item]) -> Result<()> {
        training.tokens.ensure_made_for(self.asker.backend.shape()?.vocabulary)?;
        let too_short = tokens.iter().filter(|tokens| tokens.len() < training.ngram).count();
        ensure!(
            too_short < tokens.len(),
            "no item has as many as {} tokens, so a scan could find nothing; use a shorter n-gram",
            training.ngram
        );
        for (item, overlap) in items.iter_mut().zip(untimed(|| scan(tokens, &training.tokens, training.ngram))?) {
            item.details.insert("overlap".into(), json!(overlap));
        }
        let scan = json!({"data": training.tokens.name, "tokens": training.tokens.count(), "ngram": training.ngram, "items_too_short": too_short});
        self.summary.insert("scan".into(), scan);
        Ok(())
    }

    pub fn record(self, protocol: Protocol, mut items: Vec<Item>) -> Record {
        let (scoring_seconds, Asker { computed, cached, .. }) = (self.stopwatch.seconds(), &self.asker);
        let no_verdict = match self.asker.shard {
            Some(shard) => {
                items.clear();
                Some(format!(
                    "shard {shard} computed {computed} answers and found {cached} in the cache; a run with no shard decides"
                ))
            }
            None => self.focus.conclude(&mut items),
        };
        Record {
            no_verdict,
            subject: self.asker.backend.subject(),
            summary: self.summary,
            tolerance: self.asker.backend.tolerance(),
            scoring_seconds,
            requests_computed: *computed,
            requests_cached: *cached,
            ..Record::new(protocol, items)
        }
    }

    pub fn finish(self, protocol: Protocol, items: Vec<Item>) -> Report {
        Report::new(self.record(protocol, items))
    }
}

/// Tells equal digests apart, by a number after each one that repeats.
pub fn numbered(digests: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen: HashMap<String, usize> = HashMap::new();
    let number = |digest: String| match *seen.entry(digest.clone()).and_modify(|count| *count += 1).or_insert(1) {
        1 => digest,
        count => format!("{digest}-{count}"),
    };
    digests.into_iter().map(number).collect()
}
