//! What the parts of one bundle's task have in common.

use crate::controller::bundles::{Bundles, SourceState};
use crate::controller::context::Context;

#[derive(Clone, Copy)]
pub(super) struct BundleScope<'a> {
    pub context: &'a Context,
    pub bundles: &'a Bundles,
    /// The bundle's name.
    pub name: &'a str,
    pub source: &'a SourceState,
}
