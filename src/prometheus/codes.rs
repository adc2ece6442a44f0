//! The HTTP status that a series stands for.

use super::reply::Labels;

/// nginx's code for a client that left before the answer, which Traefik and Fission also use.
const CLIENT_LEFT: u16 = 499;

/// gRPC's statuses in the order of their numbers, with the HTTP equivalents of google.rpc.Code.
const GRPC: [(&str, u16); 17] = [
    ("ok", 200),
    ("cancelled", CLIENT_LEFT),
    ("unknown", 500),
    ("invalidargument", 400),
    ("deadlineexceeded", 504),
    ("notfound", 404),
    ("alreadyexists", 409),
    ("permissiondenied", 403),
    ("resourceexhausted", 429),
    ("failedprecondition", 400),
    ("aborted", 409),
    ("outofrange", 400),
    ("unimplemented", 501),
    ("internal", 500),
    ("unavailable", 503),
    ("dataloss", 500),
    ("unauthenticated", 401),
];

/// How a system reports the outcome of a request.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Codes {
    /// One label with a code, a class such as `5xx`, or the name of a gRPC status.
    Label(String),
    Traefik,
    Istio,
    /// The label with the HTTP status, beside `grpc_status` and `error`.
    Linkerd(&'static str),
}

impl Codes {
    pub(super) fn label(&self) -> &str {
        match self {
            Self::Label(label) => label,
            Self::Traefik => "code",
            Self::Istio => "response_code",
            Self::Linkerd(label) => label,
        }
    }

    pub(super) fn status(&self, labels: &Labels<'_>) -> Option<u16> {
        let code = labels.get(self.label());
        // A gRPC failure travels in an HTTP 200.
        let with_grpc = |status: &str| match http(code) {
            Some(200) | None if !status.is_empty() => Some(grpc(status)),
            other => other,
        };
        match self {
            Self::Label(_) => http(code).or_else(|| grpc_name(code)),
            Self::Traefik if labels.get("protocol") == "grpc" => http(code).or(Some(grpc(code))),
            // Traefik writes no status for a connection that it hands over.
            Self::Traefik if code == "0" && labels.get("protocol") == "websocket" => Some(101),
            Self::Traefik if code == "0" => Some(CLIENT_LEFT),
            Self::Traefik => http(code),
            Self::Istio if code == "0" => {
                let mut flags = labels.get("response_flags").split(',');
                let client_left = flags.any(|flag| flag == "DC");
                Some(if client_left { CLIENT_LEFT } else { 502 })
            }
            Self::Istio => with_grpc(labels.get("grpc_response_status")),
            Self::Linkerd(_) => match with_grpc(labels.get("grpc_status")) {
                None | Some(..400) if !labels.get("error").is_empty() => Some(502),
                other => other,
            },
        }
    }
}

fn http(text: &str) -> Option<u16> {
    let code = match text.strip_suffix("xx").or(text.strip_suffix("XX")) {
        Some(class) => class.parse::<u16>().ok()?.checked_mul(100)?,
        None => text.parse().ok()?,
    };
    (100..1000).contains(&code).then_some(code)
}

/// By number or name. gRPC says to treat a status that is not known as UNKNOWN.
fn grpc(text: &str) -> u16 {
    let numbered = text.parse().ok().and_then(|number: usize| GRPC.get(number));
    let status = numbered.map(|status| status.1).or_else(|| grpc_name(text));
    status.unwrap_or(500)
}

fn grpc_name(text: &str) -> Option<u16> {
    let name = text.to_ascii_lowercase().replace('_', "");
    let name = name.replace("canceled", "cancelled");
    let status = GRPC.iter().find(|status| status.0 == name);
    status.map(|status| status.1)
}
