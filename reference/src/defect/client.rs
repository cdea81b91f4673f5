//! Hooks on the HTTP client and its address guard.

use reqwest::header::LOCATION;
use reqwest::{Client, ClientBuilder, Request, Response, StatusCode, Url, redirect};

use super::set::{Defect, Defects};
use crate::address_guard::AddressGuard;
use crate::delivery::build_client;
use crate::settings::{RootCertificates, Settings};

impl Defects {
    pub fn alter_client_builder(&self, builder: ClientBuilder, guard: Option<AddressGuard>) -> ClientBuilder {
        self.enabled.iter().fold(builder, |builder, defect| match defect {
            Defect::FollowsRedirects => builder.redirect(build_guarded_redirect_policy(guard.clone())),
            Defect::SkipsTlsVerification => builder.tls_danger_accept_invalid_certs(true),
            Defect::LeaksConnections => builder.pool_idle_timeout(None),
            _ => builder,
        })
    }

    /// Returns the client for one request to `url`, given the `shared_client`.
    pub fn alter_client(&self, shared_client: &Client, settings: &Settings, url: &Url) -> Client {
        if !self.is_enabled(Defect::LeaksConnections) {
            return shared_client.clone();
        }
        let mut settings = settings.clone();
        if url.scheme() == "http" {
            // Loading the system's certificates for each request would distort the retry intervals.
            settings.root_certificates = Some(RootCertificates(Vec::new()));
        }
        let client = build_client(&settings, self).unwrap_or_else(|_| shared_client.clone());
        std::mem::forget(client.clone());
        client
    }

    pub async fn execute_request(&self, client: &Client, request: Request) -> reqwest::Result<Response> {
        let copy = self.is_enabled(Defect::ForwardsCredentials).then(|| request.try_clone()).flatten();
        let response = client.execute(request).await?;
        if let Some(mut copy) = copy
            && matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
            && let Some(Ok(location)) = response.headers().get(LOCATION).map(|value| value.to_str())
            && let Ok(url) = copy.url().join(location)
        {
            *copy.url_mut() = url;
            return client.execute(copy).await;
        }
        Ok(response)
    }

    /// Returns the guard for a new subscription whose `url` was parsed from `url_text`.
    pub fn filter_subscription_guard<'a>(
        &self,
        guard: Option<&'a AddressGuard>,
        url_text: &str,
        url: &Url,
    ) -> Option<&'a AddressGuard> {
        let is_canonical = url.host_str().is_some_and(|host| url_text.contains(host));
        guard.filter(|_| is_canonical || !self.is_enabled(Defect::GuardLiteralOnly))
    }

    pub fn filter_delivery_guard(&self, guard: Option<AddressGuard>) -> Option<AddressGuard> {
        guard.filter(|_| !self.is_enabled(Defect::GuardLiteralOnly))
    }
}

fn build_guarded_redirect_policy(guard: Option<AddressGuard>) -> redirect::Policy {
    redirect::Policy::custom(move |attempt| match &guard {
        Some(guard) if guard.check_literal(attempt.url()).is_err() => attempt.stop(),
        _ => redirect::Policy::default().redirect(attempt),
    })
}
