//! How the receiver and the producer are connected.

use std::net::SocketAddr;
use std::time::Duration;

use hookproof_checks::history::{IdleTimeout, RunConfig};

use crate::producer::{Routing, Target, Trace};
use crate::receiver::EndpointConfig;

const DEFAULT_STEP_TIMEOUT: Duration = Duration::from_mins(2);
/// A warp does not make a step faster, so its long idle timeout must not bound one.
const MAX_WARPED_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Clone, Default)]
pub struct SessionConfig {
    pub listen: Option<SocketAddr>,
    pub endpoint: EndpointConfig,
    pub secret: Option<String>,
    pub idle_timeout: IdleTimeout,
    /// The value of `--step-timeout`.
    pub step_timeout: Option<Duration>,
    pub is_warped: bool,
    /// The user asked for probes to run one at a time.
    pub is_serial: bool,
    pub trace: Option<Trace>,
    /// Receives warnings about a configuration that looks wrong but may be intended.
    pub warn: Option<Trace>,
}

impl SessionConfig {
    /// The limit on each step and on each wait for readiness.
    pub(super) fn get_step_timeout(&self, target: &Target) -> Duration {
        self.step_timeout.unwrap_or_else(|| self.get_arrival_timeout(target).max(DEFAULT_STEP_TIMEOUT))
    }

    /// The limit on the wait for a subscription's first delivery.
    pub(super) fn get_arrival_timeout(&self, target: &Target) -> Duration {
        let idle_timeout = self.idle_timeout.extend_for(&target.guarantees).duration;
        if self.is_warped { idle_timeout.min(MAX_WARPED_TIMEOUT) } else { idle_timeout }
    }

    /// What the checks may know of `target` and of the flags.
    pub(super) fn build_run_config(&self, target: &Target) -> RunConfig {
        RunConfig {
            guarantees: target.guarantees.clone(),
            idle_timeout: self.idle_timeout.extend_for(&target.guarantees),
            has_per_probe_urls: target.get_routing() != Routing::OneUrl,
            starts_producer: target.has_processes() || target.is_command_producer(),
            is_command_producer: target.is_command_producer(),
            is_bare_command: target.is_bare_command,
            can_subscribe: target.get_routing() == Routing::Subscriptions,
            can_unsubscribe: target.can_unsubscribe(),
            can_replay: target.can_replay(),
            can_rotate: target.can_rotate(),
            can_roll_back: target.can_roll_back(),
            has_setup: target.has_setup(),
            has_status: target.has_status(),
            has_process: target.has_processes(),
            process_names: target.list_process_names(),
            is_serial: self.is_serial,
            is_manual: target.is_manual(),
            text_splice: target.classify_text_splice(),
            url_splice: target.classify_url_splice(),
            uses_ca_file: target.uses_variable("ca_file"),
            is_advertised: self.endpoint.advertise.is_some(),
            // The session sets these, once the receiver is bound or a process has exited.
            certificate_defects: Vec::new(),
            second_origin: None,
            restarts_exited_processes: false,
        }
    }
}
