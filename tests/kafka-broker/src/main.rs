//! A broker.

fn main() {}
