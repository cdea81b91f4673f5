//! The drivers.

mod contract;
mod h2;
mod servers;
mod slow;
mod sqlite;
mod sqlserver;
mod tds_stub;
mod tsql;
mod url_logins;
mod urls;
