//! The HTML template of every page.

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, Html, html};
use sha2::{Digest, Sha256};

use super::blocks::{get_css_class, render_text};
use crate::report::{Document, VERSION};

pub fn render_page(document: &Document, content: Html) -> String {
    // A browser normalises line endings before it hashes the style for the Content-Security-Policy.
    let style = include_str!("style.css").replace('\r', "");
    let hash = BASE64_STANDARD.encode(Sha256::digest(&style));
    let policy = format!("default-src 'none'; style-src 'sha256-{hash}'; base-uri 'none'; form-action 'none'");
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (document.title) }
                style { (Html::from_already_escaped(style)) }
            }
            body {
                header {
                    p.brand { "hookproof" }
                    h1 { (document.title) }
                    p.result-summary.(get_css_class(document.summary.severity)) { (render_text(&document.summary.text)) }
                }
                main { (content) }
                footer {
                    p { "Made by hookproof " (VERSION) " from a run that began at " (document.started_at) ":" }
                    pre { (document.command) }
                }
            }
        }
    };
    page.into_string() + "\n"
}
