//! Black-box tests of the engine: policy files, the REST API, and deliveries over loopback sockets.

mod address_guard;
mod api;
mod batch;
mod connections;
mod consent;
mod defects;
mod delivery;
mod fixture;
mod ordering;
mod policy;
mod queue;
mod rate_limit;
mod receiver;
mod rotation;
mod shutdown;
