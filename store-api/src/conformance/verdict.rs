//! The result of trying a rule.

use std::fmt::Display;

/// The result of a rule, or of one of its steps.
pub type Verdict<T = ()> = Result<T, Failure>;

/// What a store did wrong, or the error that it gave.
///
/// Anything that displays converts to this, so a rule can use `?` on any error. The type itself
/// cannot implement `Display`, since that conversion would then overlap with `From<T> for T`.
pub struct Failure {
    pub evidence: String,
}

impl Failure {
    /// Says before the evidence under what circumstances the store failed.
    pub fn context(self, circumstances: impl Display) -> Self {
        Self { evidence: format!("{circumstances}, {}", self.evidence) }
    }
}

impl<E: Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { evidence: error.to_string() }
    }
}

/// Fails with `evidence` unless the condition holds.
pub fn require(condition: bool, evidence: impl Display) -> Verdict {
    if condition { Ok(()) } else { Err(evidence.into()) }
}
