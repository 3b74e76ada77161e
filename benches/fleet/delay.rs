//! Puts the API server some way off: a proxy on loopback that holds all bytes back, in both directions.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

/// The proxy's address, and its task. TLS passes through, so each handshake pays the delay too.
pub async fn start(server: SocketAddr, round_trip: Duration) -> Result<(SocketAddr, JoinSet<()>)> {
    let (listener, mut task) = (TcpListener::bind("127.0.0.1:0").await?, JoinSet::new());
    let address = listener.local_addr()?;
    task.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(connect(client, server, round_trip / 2));
        }
    });
    Ok((address, task))
}

async fn connect(client: TcpStream, server: SocketAddr, delay: Duration) -> Result<()> {
    let server = TcpStream::connect(server).await?;
    [&client, &server].iter().try_for_each(|stream| stream.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    tokio::try_join!(relay(from_client, to_server, delay), relay(from_server, to_client, delay)).map(drop)
}

/// Reading goes on while earlier bytes wait, so the delay does not limit the throughput.
async fn relay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) -> Result<()> {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from.read(&mut buffer).await? {
            sender.send((Instant::now() + delay, buffer[..length].to_vec()))?;
        }
        anyhow::Ok(())
    };
    let write = async move {
        while let Some((due, bytes)) = receiver.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
