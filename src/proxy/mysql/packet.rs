//! Parses the fields of MySQL's packets.

use crate::proxy::framing::{split_at_most, split_c_string};
use crate::proxy::shape::{SHAPE_COLUMN_COUNT, ValueClass, compute_row_shape};

/// The upper half has MariaDB's extended capabilities.
#[derive(Clone, Copy, Default)]
pub struct Capabilities(u64);

impl Capabilities {
    const MYSQL: u64 = 1;
    const COMPRESS: u64 = 1 << 5;
    const PROTOCOL_41: u64 = 1 << 9;
    const SSL: u64 = 1 << 11;
    pub const DEPRECATE_EOF: u64 = 1 << 24;
    pub const OPTIONAL_METADATA: u64 = 1 << 25;
    const ZSTD_COMPRESSION: u64 = 1 << 26;
    pub const QUERY_ATTRIBUTES: u64 = 1 << 27;
    pub const CACHE_METADATA: u64 = 1 << 36;
    const UNSUPPORTED: u64 = Self::COMPRESS | Self::SSL | Self::ZSTD_COMPRESSION;

    pub fn has_any(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    /// Returns the bits to clear in the byte of a greeting that follows `prefix`.
    pub fn get_unsupported_bits(prefix: &[u8]) -> u8 {
        let [PROTOCOL_VERSION, rest @ ..] = prefix else { return 0 };
        let offset = split_c_string(rest).1.len();
        let index = GREETING_CAPABILITY_OFFSETS[..4].iter().position(|&it| it == offset);
        index.map_or(0, |index| Self::UNSUPPORTED.to_le_bytes()[index])
    }

    pub fn from_greeting(greeting: &[u8]) -> Option<Self> {
        let fields = split_c_string(greeting.strip_prefix(&[PROTOCOL_VERSION])?).1;
        Some(Self::from_offsets(fields, GREETING_CAPABILITY_OFFSETS))
    }

    /// Returns those that both sides have, or `None` if the client will use one that is not supported.
    pub fn intersect_with_response(self, handshake_response: &[u8]) -> Option<Self> {
        let client = Self::from_offsets(handshake_response, [0, 1, 2, 3, 28, 29, 30, 31]);
        let common = Self(self.0 & client.0);
        (common.has_any(Self::PROTOCOL_41) && !client.has_any(Self::SSL) && !common.has_any(Self::UNSUPPORTED))
            .then_some(common)
    }

    fn from_offsets(bytes: &[u8], offsets: [usize; 8]) -> Self {
        let flags = u64::from_le_bytes(offsets.map(|offset| bytes.get(offset).copied().unwrap_or_default()));
        Self(if flags & Self::MYSQL == 0 { flags } else { flags & u64::from(u32::MAX) })
    }
}

const PROTOCOL_VERSION: u8 = 10;
/// Of each byte of the capabilities, from the end of the server's version.
const GREETING_CAPABILITY_OFFSETS: [usize; 8] = [13, 14, 18, 19, 27, 28, 29, 30];

/// The unread part of a packet.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn read_bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn read_integer(&mut self, length: usize) -> Option<u64> {
        Some(self.read_bytes(length)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    pub fn read_encoded_integer(&mut self) -> Option<u64> {
        match self.read_integer(1)? {
            0xfc => self.read_integer(2),
            0xfd => self.read_integer(3),
            0xfe => self.read_integer(8),
            value => Some(value),
        }
    }

    /// Returns as much of the string as the packet's prefix has.
    fn read_encoded_string(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.read_encoded_integer()?).ok()?;
        let string;
        (string, self.0) = split_at_most(self.0, length);
        Some(string)
    }

    fn read_binary_value(&mut self, column_type: u8) -> Option<&'a [u8]> {
        match column_type {
            // NULL; TINY; SHORT and YEAR; LONG, FLOAT and INT24; DOUBLE and LONGLONG.
            6 => self.read_bytes(0),
            1 => self.read_bytes(1),
            2 | 13 => self.read_bytes(2),
            3 | 4 | 9 => self.read_bytes(4),
            5 | 8 => self.read_bytes(8),
            _ => self.read_encoded_string(),
        }
    }

    /// Skips the attributes that precede the SQL in a COM_QUERY.
    pub fn skip_query_attributes(&mut self) -> Option<()> {
        let attribute_count = usize::try_from(self.read_encoded_integer()?).ok()?;
        let _set_count = self.read_encoded_integer()?;
        if attribute_count == 0 {
            return Some(());
        }
        let null_bitmap = self.read_bytes(attribute_count.div_ceil(8))?;
        self.read_integer(1).filter(|&has_types| has_types == 1)?;
        let mut types = Vec::new();
        for _ in 0..attribute_count {
            types.push(self.read_bytes(2)?[0]);
            self.read_encoded_string()?;
        }
        for (index, column_type) in types.into_iter().enumerate() {
            if !is_bit_set(null_bitmap, index) {
                self.read_binary_value(column_type)?;
            }
        }
        Some(())
    }
}

fn is_bit_set(bitmap: &[u8], index: usize) -> bool {
    bitmap.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

/// The fields of an OK or EOF packet.
pub struct Status {
    pub affected_row_count: u64,
    flags: u64,
}

impl Status {
    pub const IN_TRANSACTION: u64 = 1;
    pub const MORE_RESULTS: u64 = 1 << 3;
    pub const CURSOR_EXISTS: u64 = 1 << 6;

    pub fn parse(packet: &[u8]) -> Option<Self> {
        if let &[0xfe, _, _, low, high] = packet {
            return Some(Self { affected_row_count: 0, flags: u16::from_le_bytes([low, high]).into() });
        }
        let mut fields = Fields(packet.get(1..)?);
        let affected_row_count = fields.read_encoded_integer()?;
        let _last_insert_id = fields.read_encoded_integer()?;
        Some(Self { affected_row_count, flags: fields.read_integer(2)? })
    }

    pub fn has_flag(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }
}

/// What is needed to parse the first values of a binary row.
#[derive(Clone, Default)]
pub struct Columns {
    count: usize,
    first_types: Vec<u8>,
}

impl Columns {
    pub fn add_definition(&mut self, definition: &[u8]) {
        self.count += 1;
        // The flags, the scale and two reserved bytes follow the type.
        if let [.., column_type, _, _, _, _, _] = definition
            && self.first_types.len() < SHAPE_COLUMN_COUNT
        {
            self.first_types.push(*column_type);
        }
    }

    pub fn parse_binary_row_shape(&self, row: &[u8]) -> u32 {
        // The first two bits of the bitmap are reserved.
        let (null_bitmap, values) = split_at_most(split_at_most(row, 1).1, (self.count + 2).div_ceil(8));
        let mut fields = Fields(values);
        compute_row_shape(self.first_types.iter().enumerate().map_while(|(index, &column_type)| {
            if is_bit_set(null_bitmap, index + 2) {
                return Some(ValueClass::Null);
            }
            fields.read_binary_value(column_type).map(ValueClass::from_bytes)
        }))
    }
}

pub fn parse_text_row_shape(row: &[u8]) -> u32 {
    let mut fields = Fields(row);
    compute_row_shape(std::iter::from_fn(|| match fields.0 {
        [0xfb, ..] => fields.read_bytes(1).map(|_| ValueClass::Null),
        _ => fields.read_encoded_string().map(ValueClass::from_bytes),
    }))
}
