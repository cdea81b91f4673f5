//! Decodes rows and columns. sqlx's `derive` feature would build its drivers and their C libraries a second time.

/// Implements `FromRow`, reading each field from the column of its name. The fields after `;` are unsigned counts.
macro_rules! impl_from_row {
    ($record:ty { $($field:ident),+ $(; $($count:ident),+)? }) => {
        $crate::columns::impl_from_row!(sqlx::sqlite::SqliteRow => $record { $($field),+ ; $($($count),+)? });
        $crate::columns::impl_from_row!(sqlx::postgres::PgRow => $record { $($field),+ ; $($($count),+)? });
    };
    ($row:ty => $record:ty { $($field:ident),+ ; $($count:ident),* }) => {
        impl sqlx::FromRow<'_, $row> for $record {
            fn from_row(row: &$row) -> sqlx::Result<Self> {
                use sqlx::Row;
                Ok(Self {
                    $($field: row.try_get(stringify!($field))?,)+
                    $($count: $crate::columns::convert_count(row.try_get(stringify!($count))?)?,)*
                })
            }
        }
    };
}

/// Implements `Type` and `Decode` for a value that is stored as `$stored`, and converted by `$convert`.
macro_rules! impl_column {
    ($value:ty as $stored:ty, $convert:expr) => {
        impl<D: sqlx::Database> sqlx::Type<D> for $value
        where
            $stored: sqlx::Type<D>,
        {
            fn type_info() -> D::TypeInfo {
                <$stored as sqlx::Type<D>>::type_info()
            }

            fn compatible(type_info: &D::TypeInfo) -> bool {
                <$stored as sqlx::Type<D>>::compatible(type_info)
            }
        }

        impl<'r, D: sqlx::Database> sqlx::Decode<'r, D> for $value
        where
            $stored: sqlx::Decode<'r, D>,
        {
            fn decode(value: D::ValueRef<'r>) -> Result<Self, sqlx::error::BoxDynError> {
                <$stored as sqlx::Decode<D>>::decode(value).and_then($convert)
            }
        }
    };
}

pub(crate) use {impl_column, impl_from_row};

pub fn convert_count(count: i64) -> sqlx::Result<u32> {
    count.try_into().map_err(|error| sqlx::Error::Decode(Box::new(error)))
}
