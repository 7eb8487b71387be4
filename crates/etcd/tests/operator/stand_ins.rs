//! The few calls of GCS's XML API and Azure's blob API that backups make, on loopback.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Method, StatusCode, Uri};
use stanchion_etcd::api::Cloud;

const MODIFIED: &str = "Wed, 01 Jan 2020 00:00:00 GMT";

#[derive(Default)]
pub struct Bucket {
    pub objects: BTreeMap<String, Vec<u8>>,
    parts: BTreeMap<String, Vec<u8>>,
    /// The headers that each object was stored with.
    metadata: BTreeMap<String, HeaderMap>,
    pub refuses_deletes: bool,
    pub refuses_lists: bool,
    /// Flips a bit of each object as it is stored.
    pub damages_objects: bool,
}

/// Returns its endpoint. Requests must be authorized in a way that begins with `authorization`.
pub async fn start(cloud: Cloud, authorization: &'static str) -> (String, Arc<Mutex<Bucket>>) {
    let (listener, bucket) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Mutex::default()));
    let (endpoint, shared) = (format!("http://{}", listener.local_addr().unwrap()), Arc::clone(&bucket));
    let handle = move |method, uri, headers: HeaderMap, body| async move {
        if !headers.get("authorization").is_some_and(|value| value.as_bytes().starts_with(authorization.as_bytes())) {
            return StatusCode::FORBIDDEN.into_response();
        }
        respond(cloud, &mut shared.lock().unwrap(), &method, &uri, &headers, &body)
    };
    tokio::spawn(
        axum::serve(listener, Router::new().fallback(handle).layer(DefaultBodyLimit::disable())).into_future(),
    );
    (endpoint, bucket)
}

fn respond(
    cloud: Cloud,
    bucket: &mut Bucket,
    method: &Method,
    uri: &Uri,
    headers: &HeaderMap,
    body: &Bytes,
) -> Response {
    let query: BTreeMap<_, _> =
        form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let path = form_urlencoded::parse(uri.path().as_bytes()).next().unwrap().0;
    let (key, text) =
        (path.trim_start_matches("/backups").trim_start_matches('/').to_owned(), String::from_utf8_lossy(body));
    let stamps = [("etag", "\"1\""), ("last-modified", MODIFIED)];
    let part = query.get("partNumber").or(query.get("blockid"));
    // GCS takes metadata when an upload begins, and Azure when it ends.
    if query.contains_key("uploads") || query.get("comp").is_some_and(|comp| comp == "blocklist") {
        let metadata = headers.iter().filter(|(name, _)| name.as_str().contains("-meta-"));
        bucket.metadata.insert(key.clone(), metadata.map(|(name, value)| (name.clone(), value.clone())).collect());
    }
    let metadata = bucket.metadata.get(&key).cloned().unwrap_or_default();
    match method.as_str() {
        "POST" if query.contains_key("uploads") => "<Result><UploadId>1</UploadId></Result>".into_response(),
        "PUT" if part.is_some() => {
            bucket.parts.insert(part.unwrap().clone(), body.to_vec());
            stamps.into_response()
        }
        "POST" if query.get("comp").is_some_and(|comp| comp == "batch") => {
            let target = text.split("DELETE /backups/").nth(1).unwrap().split(' ').next().unwrap();
            let key = form_urlencoded::parse(target.as_bytes()).next().unwrap().0.into_owned();
            let status = delete(bucket, &key);
            let part = format!(
                "--b\r\nContent-Type: application/http\r\nContent-ID: 0\r\n\r\nHTTP/1.1 {status}\r\n\r\n--b--\r\n"
            );
            (StatusCode::ACCEPTED, [("content-type", "multipart/mixed; boundary=b")], part).into_response()
        }
        "POST" | "PUT" => {
            let tag = if cloud == Cloud::Gcs { "<PartNumber>" } else { "<Uncommitted>" };
            let parts = text.split(tag).skip(1).flat_map(|rest| bucket.parts[rest.split('<').next().unwrap()].clone());
            let mut object: Vec<u8> = parts.collect();
            object[0] ^= u8::from(bucket.damages_objects);
            bucket.objects.insert(key, object);
            (stamps, "<Result><ETag>1</ETag></Result>").into_response()
        }
        "DELETE" if query.contains_key("uploadId") => StatusCode::NO_CONTENT.into_response(),
        "DELETE" => delete(bucket, &key).into_response(),
        _ if key.is_empty() && bucket.refuses_lists => StatusCode::FORBIDDEN.into_response(),
        _ if key.is_empty() => list(cloud, bucket, query.get("prefix").map_or("", String::as_str)).into_response(),
        _ => match (bucket.objects.get(&key), headers.get("range").map(|range| range.to_str().unwrap())) {
            (None, _) => StatusCode::NOT_FOUND.into_response(),
            (Some(object), None) => (stamps, metadata, object.clone()).into_response(),
            (Some(object), Some(range)) => {
                let [first, last] = range
                    .trim_start_matches("bytes=")
                    .split('-')
                    .map(|end| end.parse().unwrap())
                    .collect::<Vec<usize>>()[..]
                else {
                    panic!()
                };
                let range = [("content-range", format!("bytes {first}-{last}/{}", object.len()))];
                (StatusCode::PARTIAL_CONTENT, stamps, range, object[first..=last].to_vec()).into_response()
            }
        },
    }
}

fn delete(bucket: &mut Bucket, key: &str) -> StatusCode {
    if bucket.refuses_deletes {
        return StatusCode::FORBIDDEN;
    }
    bucket.objects.remove(key);
    StatusCode::ACCEPTED
}

fn list(cloud: Cloud, bucket: &Bucket, prefix: &str) -> String {
    let entry = |(key, object): (&String, &Vec<u8>)| match (cloud, object.len()) {
        (Cloud::Gcs, size) => {
            format!(
                "<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            )
        }
        (_, size) => format!(
            "<Blob><Name>{key}</Name><Properties><Last-Modified>{MODIFIED}</Last-Modified>\
             <Content-Length>{size}</Content-Length><Content-Type>binary</Content-Type></Properties></Blob>"
        ),
    };
    let entries: String = bucket.objects.iter().filter(|(key, _)| key.starts_with(prefix)).map(entry).collect();
    if cloud == Cloud::Gcs {
        format!("<Result>{entries}</Result>")
    } else {
        format!("<Result><Blobs>{entries}</Blobs></Result>")
    }
}
