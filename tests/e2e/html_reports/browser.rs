//! Drives a headless Chromium over its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

const MESSAGE_TIMEOUT: Duration = Duration::from_secs(120);
/// Chromium reads descriptor 3 and writes 4. Its sandbox can't start as root, and it is given no name to resolve.
const LAUNCH_SCRIPT: &str = r#"exec chromium --headless --no-sandbox --disable-gpu --disable-dev-shm-usage \
    --disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND' \
    --remote-debugging-pipe --user-data-dir="$0" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;

pub struct Browser {
    process: Child,
    commands: ChildStdin,
    messages: Receiver<Value>,
    session: Option<Value>,
    events: Vec<Value>,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", LAUNCH_SCRIPT]).arg(profile.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let (commands, output) = (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()));
        let (sender, messages) = channel();
        std::thread::spawn(move || {
            let mut parsed = output.split(0).map_while(|message| serde_json::from_slice(&message.ok()?).ok());
            parsed.try_for_each(|message: Value| sender.send(message).ok())
        });
        let mut browser = Self { process, commands, messages, session: None, events: Vec::new(), _profile: profile };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attached = browser.call("Target.attachToTarget", json!({ "targetId": tab["targetId"], "flatten": true }));
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Page", "Network", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    /// Loads the file at this width, in the `light` or `dark` scheme.
    pub fn open(&mut self, file: &Path, width: u32, scheme: &str) {
        let screen = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", screen);
        self.call(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
        self.events.clear();
        self.call("Page.navigate", json!({ "url": url::Url::from_file_path(file).unwrap().as_str() }));
        while self.list_events("Page.loadEventFired").is_empty() {
            let event = self.receive_message();
            self.events.push(event);
        }
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let response = self.call("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true }));
        assert!(response["exceptionDetails"].is_null(), "{expression}: {response}");
        response["result"]["value"].clone()
    }

    pub fn press_tab(&mut self) {
        self.press_key("Tab", 9, "");
    }

    pub fn press_enter(&mut self) {
        self.press_key("Enter", 13, "\r");
    }

    /// The parameters of each such event since the page was opened.
    pub fn list_events(&self, method: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event["method"] == method).map(|event| &event["params"]).collect()
    }

    fn press_key(&mut self, key: &str, code: u8, text: &str) {
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text }),
            );
        }
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut command = json!({ "id": 1, "method": method, "params": params });
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        write!(self.commands, "{command}\0").expect("chromium should be installed and running");
        loop {
            let message = self.receive_message();
            if message["id"] == 1 {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].clone();
            }
            self.events.push(message);
        }
    }

    fn receive_message(&self) -> Value {
        self.messages.recv_timeout(MESSAGE_TIMEOUT).expect("chromium should be installed and answering")
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // `Browser.close` also ends Chromium's children. The pipe closes when they have exited.
        let _ = write!(self.commands, "{}\0", json!({ "id": 2, "method": "Browser.close" }));
        while self.messages.recv_timeout(Duration::from_secs(10)).is_ok() {}
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
