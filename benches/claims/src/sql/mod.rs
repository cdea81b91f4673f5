//! Lexical analysis of a strategy's SQL.

mod clock;
mod lexer;
mod objects;
mod placeholder;
mod script;

pub use clock::{CLOCK_OFFSET_SETTING, adds_to_clock, make_clock_adjustable, reads_clock, shift_clock};
pub use lexer::{Escapes, Token, TokenKind, ends_with_semicolon, iter_tokens, starts_with_phrase, tokenize};
pub use objects::{CreatedObject, ObjectKind, find_created_objects};
pub use placeholder::find_placeholder;
pub use script::{ScriptStatement, split_script};
