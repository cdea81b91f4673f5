//! Starting and stopping the API and the dispatcher together.

use std::net::SocketAddr;
use std::pin::pin;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::delivery::DeliveryClient;
use crate::error::EngineError;
use crate::policy::Policy;
use crate::records::AdminCommand;
use crate::settings::Settings;
use crate::store::{DatabaseLocation, Store};
use crate::time::Timestamp;
use crate::{api, dispatcher};

/// A delivery engine with a bound listener and an open database, ready to [`serve`](Self::serve).
pub struct Engine {
    listener: TcpListener,
    address: SocketAddr,
    store: Store,
    client: DeliveryClient,
    settings: Settings,
}

impl Engine {
    /// The maximum number of concurrent attempts, if the descriptor limit allows that many.
    pub const MAX_IN_FLIGHT: usize = dispatcher::MAX_IN_FLIGHT;

    /// Binds `listen_address`, and opens the database at `location`, creating or migrating it as needed.
    pub async fn bind(
        policy: Policy,
        settings: Settings,
        listen_address: SocketAddr,
        location: DatabaseLocation,
    ) -> Result<Self, EngineError> {
        let to_listen_error = |cause| EngineError::Listen { address: listen_address, cause };
        let listener = TcpListener::bind(listen_address).await.map_err(to_listen_error)?;
        let address = listener.local_addr().map_err(to_listen_error)?;
        let store = Store::open(&location, policy.defects.clone())
            .await
            .map_err(|cause| EngineError::Open { location, cause })?;
        if settings.is_single_replica {
            // A lease begins slightly before its row is due.
            let expired_by = Timestamp::now().add_duration(policy.get_lease() * 2);
            store.execute_command(AdminCommand::Reclaim { expired_by }).await?;
        }
        Ok(Self { listener, address, store, client: DeliveryClient::new(policy, settings.clone())?, settings })
    }

    /// The API's address, with the assigned port if port 0 was requested.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Accepts and delivers events until `shutdown` resolves, or the database fails permanently. Then closes the database.
    pub async fn serve(self, shutdown: impl Future) -> Result<(), EngineError> {
        let store = self.store.clone();
        let result = self.run_until(shutdown).await;
        result.and(store.close().await.map_err(EngineError::from))
    }

    async fn run_until(self, shutdown: impl Future) -> Result<(), EngineError> {
        let Self { listener, address, store, client, settings } = self;
        let drain_timeout = client.defects().alter_drain_timeout(settings.drain_timeout);
        let (shutdown_sender, shutdown_receiver) = watch::channel(());
        let wait_for_shutdown =
            async |mut shutdown_receiver: watch::Receiver<()>| drop(shutdown_receiver.changed().await);

        let router =
            api::build_router(store.clone(), client.scheme(), settings.address_guard, client.defects().clone());
        let server = axum::serve(listener, router).with_graceful_shutdown(wait_for_shutdown(shutdown_receiver.clone()));
        let server = async { server.await.map_err(|cause| EngineError::Listen { address, cause }) };
        let dispatcher = dispatcher::run_dispatch_loop(store, client, wait_for_shutdown(shutdown_receiver));
        let mut tasks = pin!(async { tokio::try_join!(server, dispatcher).map(drop) });

        tokio::select! {
            result = &mut tasks => return result,
            _ = shutdown => drop(shutdown_sender),
        }
        timeout(drain_timeout, tasks).await.unwrap_or(Ok(()))
    }
}
