//! The admin port. It asks for no credentials, so nothing on it names a node or a pod.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinSet, time::timeout};

use super::gauges;
use crate::grpc::Reader;

/// With one short request each, these cannot use up the descriptors that the rest of the process needs.
const MAX_CONNECTIONS: usize = 16;
const CONNECTION_LIFE: Duration = Duration::from_secs(5);

pub async fn serve(socket: TcpListener, reader: Arc<Reader>) {
    let mut connections = JoinSet::new();
    let mut oldest_first = std::collections::VecDeque::new();
    loop {
        let Ok((tcp, _)) = socket.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let reader = reader.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(&request, &reader)))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(tcp), service);
        oldest_first.push_back(connections.spawn(timeout(CONNECTION_LIFE, connection)));
        while connections.try_join_next().is_some() {}
        oldest_first.retain(|task| !task.is_finished());
        // The oldest makes way, so that idle connections cannot keep a liveness probe out.
        if oldest_first.len() > MAX_CONNECTIONS {
            oldest_first.drain(..1).for_each(|task| task.abort());
        }
    }
}

fn answer(request: &Request<Incoming>, reader: &Reader) -> Response<String> {
    let (status, body) = match request.uri().path() {
        "/livez" => (StatusCode::OK, "ok\n".into()),
        // The cause may quote the API server, so it is left to the log.
        "/readyz" if reader.not_ready().is_some() => (
            StatusCode::SERVICE_UNAVAILABLE,
            "not ready; the log says why\n".into(),
        ),
        "/readyz" => (StatusCode::OK, "ok\n".into()),
        "/metrics" => match gauges::scrape(reader) {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        },
        _ => (
            StatusCode::NOT_FOUND,
            "try /metrics, /livez or /readyz\n".into(),
        ),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(
        CONTENT_TYPE,
        http::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
    );
    response
}
