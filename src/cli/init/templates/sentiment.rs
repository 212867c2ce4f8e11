use evaltest::prelude::*;

pub fn reviews() -> Result<Report> {
    // A Hub id, a folder, or a .pt or .gguf file.
    let model = Model::open("HuggingFaceTB/SmolLM2-135M")?;
    // A row can also be a struct that derives `serde::Deserialize`, whose fields are found by name.
    let cases = rows::<(String, String)>("fixtures/reviews.csv")?.skip(1).map(|(review, label)| {
        Choice::new(format!("{review}\nAll in all, it was"), ["terrible", "great"]).answer(label)
    });
    let report = Task::new("reviews", cases).run(&model)?;
    Ok(report
        .require(Accuracy.at_least(0.7))
        .require(Accuracy.no_worse_than_baseline()))
}
