//! Evals in a loop, over the stages of a Modern LLM run. `EVALTEST_RUN_DIR` names the run's folder.

use evaltest::modern_llm::Checkpoint;
use evaltest::prelude::*;

type Task = fn(&Checkpoint) -> Result<Report>;

fn sst2(stage: &Checkpoint) -> Result<Report> {
    Sst2::from_file("fixtures/reviews.jsonl")?.run(&Model::reference(&stage.path)?)
}

fn gsm8k(stage: &Checkpoint) -> Result<Report> {
    Gsm8k::from_file("fixtures/sums.jsonl")?.max_new_tokens(12).run(&Model::reference(&stage.path)?)
}

pub fn every_task() -> Result<Vec<Eval>> {
    over_stages(|stages| {
        let tasks = [("sst2", sst2 as Task), ("gsm8k", gsm8k)];
        let eval = |stage: Checkpoint, (name, task): (&str, Task)| {
            let name = format!("{}::{name}", stage.name);
            Eval::new(move || task(&stage)).named(name)
        };
        stages.iter().flat_map(|stage| tasks.map(|task| eval(stage.clone(), task))).collect()
    })
}

/// The threshold is the previous stage's score. The result cache keeps that from being computed twice.
pub fn no_stage_falls_behind() -> Result<Vec<Eval>> {
    over_stages(|stages| {
        let eval = |[previous, stage]: [Checkpoint; 2]| {
            let name = stage.name.clone();
            Eval::new(move || Ok(gsm8k(&stage)?.require(ExactMatch.at_least(gsm8k(&previous)?.value(ExactMatch)?))))
                .named(name)
        };
        stages.array_windows().cloned().map(eval).collect()
    })
}

fn over_stages(evals: impl Fn(&[Checkpoint]) -> Vec<Eval>) -> Result<Vec<Eval>> {
    match std::env::var_os("EVALTEST_RUN_DIR") {
        Some(folder) => Ok(evals(&Checkpoint::stages(folder)?)),
        None => Ok(vec![Eval::new(|| Err::<(), _>(evaltest::Error::new("set EVALTEST_RUN_DIR"))).ignored_if(true)]),
    }
}
