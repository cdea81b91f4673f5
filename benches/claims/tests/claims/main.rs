//! Tests against real databases. Those marked `ignore` need servers that `.ci/run` installs.

mod audits;
mod container_engine;
mod db;
mod fixtures;
mod scratch;
mod servers;
