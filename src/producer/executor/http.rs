//! Builds and sends the HTTP requests of steps.

use std::error::Error;
use std::sync::OnceLock;

use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, ClientBuilder, Method, Request, Url};

use super::proxy;
use super::step_output::{StepOutput, StepStatus};
use super::variables::TemplateRenderer;
use crate::producer::file::{SpannedTemplate, Step};
use crate::producer::os::output::MAX_OUTPUT_BYTES;

/// The clients that all steps share. Each is built on first use, as loading certificates takes time.
#[derive(Default)]
pub struct HttpClients {
    plain_loopback: OnceLock<Result<Client, String>>,
    secure_loopback: OnceLock<Result<Client, String>>,
    /// Uses the environment's proxy variables.
    remote: OnceLock<Result<Client, String>>,
}

impl HttpClients {
    fn get_client(&self, url: &Url) -> Result<&Client, &String> {
        let (client, builder): (_, fn() -> ClientBuilder) = match (proxy::is_loopback(url), url.scheme()) {
            (true, "http") => (&self.plain_loopback, || create_client_builder().no_proxy().tls_certs_only([])),
            (true, _) => (&self.secure_loopback, || create_client_builder().no_proxy()),
            (false, _) => (&self.remote, create_client_builder),
        };
        // A minimal container has no CA certificates, but plain HTTP must still work.
        let build = || builder().build().or_else(|_| builder().tls_certs_only([]).build());
        client.get_or_init(|| build().map_err(describe_error)).as_ref()
    }

    /// Sends a request, and returns when the response headers have arrived.
    pub async fn send_request(&self, original: Request) -> Result<reqwest::Response, String> {
        let client = self.get_client(original.url())?;
        // Only the client's builder converts URL credentials to an `Authorization` header. The step's header overrides
        // it.
        let mut request =
            client.request(original.method().clone(), original.url().clone()).headers(original.headers().clone());
        if let Some(body) = original.body().and_then(reqwest::Body::as_bytes) {
            request = request.body(body.to_vec());
        }
        request.send().await.map_err(describe_error)
    }

    pub async fn fetch_output(&self, request: Request) -> Result<StepOutput, String> {
        let mut response = self.send_request(request).await?;
        let mut body = Vec::new();
        while body.len() <= MAX_OUTPUT_BYTES
            && let Some(chunk) = response.chunk().await.map_err(describe_error)?
        {
            body.extend_from_slice(&chunk);
        }
        let headers = std::mem::take(response.headers_mut());
        Ok(StepOutput { status: StepStatus::Http { status: response.status(), headers }, body })
    }
}

fn create_client_builder() -> ClientBuilder {
    // A followed redirect would turn a POST into a GET, and hide that the step did nothing.
    Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("hookproof/", env!("CARGO_PKG_VERSION")))
}

/// Describes the root cause of `error`, which is the most specific.
fn describe_error(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    format!("failed: {}", causes.last().unwrap_or(&error).to_string().to_lowercase())
}

pub fn render_url(template: &SpannedTemplate, renderer: &TemplateRenderer<'_>) -> Result<Url, String> {
    let text = renderer.render_field("url", template)?;
    match Url::parse(&text) {
        Ok(url) if url.has_host() => Ok(url),
        Ok(_) => Err(format!("`{text}` is not an absolute URL; start it with http:// or https://")),
        Err(error) => Err(format!("`{text}` is not a URL: {error}")),
    }
}

pub fn build_request(
    step: &Step,
    method: Method,
    url_template: &SpannedTemplate,
    renderer: &TemplateRenderer<'_>,
) -> Result<Request, String> {
    let mut request = Request::new(method, render_url(url_template, renderer)?);
    for (name, template) in &step.headers {
        let value = HeaderValue::try_from(renderer.render_field(name, template)?.trim())
            .map_err(|_| format!("the value of the header {name} has a line break or a control character"))?;
        request.headers_mut().append(reqwest::header::HeaderName::try_from(name).map_err(|e| e.to_string())?, value);
    }
    if let Some(json) = &step.json {
        request.headers_mut().entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        *request.body_mut() = Some(renderer.render_json("", json)?.to_string().into());
    } else if let Some(body) = &step.body {
        *request.body_mut() = Some(renderer.render_field("", body)?.into());
    } else if [Method::POST, Method::PUT, Method::PATCH].contains(request.method()) {
        // Some servers respond with 411 if `Content-Length` is missing.
        request.headers_mut().entry(reqwest::header::CONTENT_LENGTH).or_insert(HeaderValue::from(0));
    }
    Ok(request)
}
