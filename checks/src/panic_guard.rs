//! Turns a panic in a check into an inconclusive verdict, so that the run goes on.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::verdict::Inconclusive;

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
    static PANIC_MESSAGE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Runs `evaluate`, which must not change shared state.
pub fn catch_panic<T>(evaluate: impl FnOnce() -> T) -> Result<T, Inconclusive> {
    static INSTALL_HOOK: Once = Once::new();
    // A check is evaluated many times a second, so the default hook would flood stderr.
    INSTALL_HOOK.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| match IS_GUARDED.get() {
            true => PANIC_MESSAGE.set(info.to_string().replace('\n', " ")),
            false => previous_hook(info),
        }));
    });
    let was_guarded = IS_GUARDED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(evaluate));
    IS_GUARDED.set(was_guarded);
    result.map_err(|_| {
        Inconclusive::new(
            format!("internal error: the check {}", PANIC_MESSAGE.take()),
            "This is a bug in hookproof. Report it with the file that `--json` writes.",
        )
    })
}
