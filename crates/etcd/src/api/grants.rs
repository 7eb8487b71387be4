//! What the operator's flags allow objects to use of the operator's own rights.

#[derive(Clone, Debug, Default)]
pub struct Grants {}
