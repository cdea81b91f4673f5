//! Traces the supervised threads: `stops` handles their ptrace stops, and `intercept` their filtered system calls.

mod intercept;
mod state;
mod stops;
#[cfg(test)]
mod tests;

pub use state::Tracer;
