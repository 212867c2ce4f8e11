use evaltest::prelude::*;

#[derive(evaltest::serde::Deserialize)]
#[serde(crate = "evaltest::serde")] // With serde among your own dependencies, this line can go.
struct Row {
    review: String,
    label: String,
}

pub fn reviews() -> Result<Report> {
    // A Hub id, a folder, or a .pt or .gguf file.
    let model = Model::open("distilbert/distilgpt2")?;
    let cases = rows::<Row>("fixtures/reviews.csv")?.map(|row| {
        let prompt = format!("{} It was", row.review);
        Choice::new(prompt, ["terrible", "wonderful"]).answer(row.label)
    });
    let report = Task::new("reviews", cases).run(&model)?;
    Ok(report
        .require(Accuracy.at_least(0.7))
        .require(Accuracy.no_worse_than_baseline()))
}
