//! The HTML pages of real runs, in a real browser.
#![cfg(unix)]

mod browser;

use browser::Browser;

use crate::harness::TestDirectory;

const OPEN_ALL: &str = "document.querySelectorAll('details').forEach(details => details.open = true)";

/// Runs `line`, and asserts the requirements of every page. The page is left open, with all `<details>` expanded.
fn open_report(directory: &TestDirectory, line: &str) -> Browser {
    let output = directory.run(line);
    assert!(directory.get_path("page.html").exists(), "{output:?}");
    let mut browser = Browser::start();
    for (width, scheme) in [(1200, "light"), (375, "dark")] {
        browser.open(&directory.get_path("page.html"), width, scheme);
        let first_verdict = browser.evaluate("document.querySelector('.badge').getBoundingClientRect().bottom");
        assert!(first_verdict.as_f64().unwrap() < 800.0, "the verdicts are below the fold");
        browser.evaluate(OPEN_ALL);
        let overflow = browser.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth");
        assert_eq!(overflow, 0, "at {width} px");
        let mut is_bright = |property: &str| {
            browser.evaluate(&format!("getComputedStyle(document.body).{property}.match(/\\d+/)[0] > 128")) == true
        };
        assert_eq!([is_bright("backgroundColor"), is_bright("color")], [scheme == "light", scheme == "dark"]);
        assert_eq!(browser.list_events("Network.requestWillBeSent").len(), 1, "only the page itself is fetched");
        let log_entries = browser.list_events("Log.entryAdded");
        assert!(log_entries.is_empty(), "{log_entries:?}");
    }
    browser
}

#[track_caller]
fn assert_page_contains(browser: &mut Browser, texts: &[&str]) {
    let page_text = browser.evaluate("document.body.innerText");
    for text in texts {
        assert!(page_text.as_str().unwrap().contains(text), "no {text:?} in {page_text}");
    }
}

#[test]
#[ignore = "needs chromium"]
fn keyboard_expands_a_verdict_and_its_requests() {
    let directory = TestDirectory::new();
    let mut browser =
        open_report(&directory, "conform --target reference:mimic --checks honours-retry-after --html page.html");
    browser.open(&directory.get_path("page.html"), 1200, "light");
    for selector in [".lane svg", ".requests pre"] {
        let visibility_expression = format!("document.querySelector('{selector}').checkVisibility()");
        assert_eq!(browser.evaluate(&visibility_expression), false, "{selector}");
        browser.press_tab();
        browser.press_enter();
        assert_eq!(browser.evaluate(&visibility_expression), true, "{selector}");
    }
    assert_page_contains(&mut browser, &["asked for", "waited", "POST /"]);
}

#[test]
#[ignore = "needs chromium"]
fn comparison_has_its_matrix_and_both_runs() {
    let mut browser =
        open_report(&TestDirectory::new(), "compare --checks replay-protection,signature-present --html page.html");
    let row = browser.evaluate("[...document.querySelector('tbody tr').cells].slice(0, 3).map(cell => cell.innerText)");
    assert_eq!(row, serde_json::json!(["replay-protection", "FAIL", "pass"]));
    assert_page_contains(&mut browser, &["Differences", "webhook-signature"]);
}

#[test]
#[ignore = "needs chromium"]
fn claims_have_bars_and_a_sweep_has_curves() {
    for (workers, mark) in [("2", ".bar"), ("2,4", ".line")] {
        let line = format!("claims --rows 100 --rounds 2 --workers {workers} --html page.html");
        let count_expression =
            format!("[...document.querySelectorAll('{mark}')].filter(mark => mark.getBBox().width > 0).length");
        assert_eq!(open_report(&TestDirectory::new(), &line).evaluate(&count_expression), 3, "{mark}");
    }
}

#[test]
#[ignore = "needs chromium and curl"]
fn markup_from_a_producer_is_escaped() {
    let markup = "</pre></svg><script>document.title=1</script><img src=x onerror=document.title=1>";
    let directory = TestDirectory::new()
        .with_file("body", [markup.as_bytes(), b"\x1b[2J\0\xff\xfe", &vec![b'x'; 10_000_000]].concat());
    let curl = format!("curl -s -H 'X-Note: {markup}' --data-binary @body '{{{{url}}}}'");
    let mut browser =
        open_report(&directory, &format!("conform --checks signature-present --html page.html -- {curl}"));
    assert_eq!(browser.evaluate("document.querySelectorAll('script, img').length"), 0);
    assert_page_contains(&mut browser, &[&format!("x-note: {markup}"), &format!("{markup}\\u{{1b}}[2J")]);
    assert!(directory.read_text("page.html").len() < 100_000);
}
