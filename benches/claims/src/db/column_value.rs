//! The value of one column, in a form that can be compared and bound to a later statement.

use std::fmt;

const BOOL_OID: u32 = 16;
const INT2_OID: u32 = 21;
const INT4_OID: u32 = 23;
const UUID_OID: u32 = 2950;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ColumnValue {
    Null,
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
    /// PostgreSQL's binary format. It converts no parameter implicitly, so a value goes back with its own type.
    Postgresql {
        type_oid: u32,
        bytes: Option<Vec<u8>>,
    },
    /// The driver's description of a value that it cannot bind.
    Unbindable(String),
}

impl ColumnValue {
    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Bytes(bytes.into()), |text| Self::Text(text.into()))
    }

    pub fn from_postgresql_uuid(uuid: u128) -> Self {
        Self::Postgresql { type_oid: UUID_OID, bytes: Some(uuid.to_be_bytes().into()) }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null | Self::Postgresql { bytes: None, .. })
    }

    /// The form in which integers of any width are equal.
    pub fn to_canonical(&self) -> Self {
        self.to_integer().map_or_else(|| self.clone(), Self::Int)
    }

    /// A boolean is 0 or 1.
    pub fn to_integer(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            Self::Postgresql { type_oid, bytes: Some(bytes) } => match (*type_oid, &bytes[..]) {
                (BOOL_OID, &[byte]) => Some(byte.into()),
                (INT2_OID, &[a, b]) => Some(i16::from_be_bytes([a, b]).into()),
                (INT4_OID, &[a, b, c, d]) => Some(i32::from_be_bytes([a, b, c, d]).into()),
                _ => None,
            },
            _ => None,
        }
    }
}

impl fmt::Display for ColumnValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(number) = self.to_integer() {
            return write!(f, "{number}");
        }
        match self {
            Self::Text(text) | Self::Unbindable(text) => f.write_str(text),
            Self::Bytes(bytes) | Self::Postgresql { bytes: Some(bytes), .. } => match str::from_utf8(bytes) {
                Ok(text) if !text.contains(char::is_control) => f.write_str(text),
                _ => write!(f, "0x{}", hex::encode(bytes)),
            },
            _ => f.write_str("NULL"),
        }
    }
}
