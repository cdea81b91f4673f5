//! Tests the database proxy on real sockets.

mod connections;
mod fixture;
mod mysql;
mod postgresql;
mod redis;
