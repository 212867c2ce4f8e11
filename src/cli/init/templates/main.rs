mod sentiment;

evaltest::main!(sentiment::reviews);
