fn main() {
    // Debug assertions say nothing about optimisation, and this is the only place that sees the level.
    let level = std::env::var("OPT_LEVEL").unwrap_or_default();
    println!("cargo::rustc-env=EVALTEST_OPT_LEVEL={level}");
    println!("cargo::rerun-if-changed=build.rs");
}
