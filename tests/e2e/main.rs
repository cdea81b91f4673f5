//! End-to-end tests of the built command. Those marked `ignore` need programs that `.ci/run` installs.

#[cfg(unix)]
mod action;
mod bad_input;
mod claims;
mod claims_schemas;
#[cfg(unix)]
mod cleanup;
mod compare;
mod coupled;
#[cfg(unix)]
mod database;
#[cfg(target_os = "linux")]
mod durability;
#[cfg(target_os = "linux")]
mod durability_defects;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod durability_examples;
mod first_run;
mod formats;
#[cfg(unix)]
mod full_disk;
mod gate;
mod generated;
mod harness;
mod html_reports;
#[cfg(target_os = "linux")]
mod http2;
mod init;
mod limits;
#[cfg(unix)]
mod listen;
#[cfg(unix)]
mod manual;
mod minimal_environment;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod npm_package;
mod numbers;
#[cfg(unix)]
mod partial_requests;
mod policy_page;
mod presets;
mod proxies;
mod real_producers;
#[cfg(unix)]
mod receiver_bugs;
#[cfg(target_os = "linux")]
mod recipes;
mod reference;
#[cfg(unix)]
mod reference_server;
mod saved_runs;
#[cfg(unix)]
mod secrets;
#[cfg(unix)]
mod sender_bugs;
#[cfg(unix)]
mod signals;
mod signatures;
mod soak;
mod stored;
mod tls;
mod tutorial;
mod verdicts;
mod waivers;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod warp;
mod workflows;
