//! Pure functions of a snapshot.

pub mod diff;
mod filter;
mod groups;
mod order;
mod pods;

pub use filter::Filter;
pub use groups::groups_of;
pub use order::{Order, Position};
pub use pods::PodQuery;
