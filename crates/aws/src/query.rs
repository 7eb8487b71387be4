//! One request of the Query protocol, and how to read what comes back.

use std::fmt::Display;

use crate::error::{classify, is_throttling};
use crate::xml::Element;
use crate::{Error, ErrorKind, Result, Service};

#[derive(Clone)]
pub(crate) struct Query {
    pub service: Service,
    pub action: &'static str,
    /// Whether sending it twice does no more than sending it once.
    pub repeatable: bool,
    parameters: Vec<(String, String)>,
}

impl Query {
    pub fn new(service: Service, action: &'static str) -> Self {
        let query = Self { service, action, repeatable: true, parameters: Vec::new() };
        query.with("Action", action).with("Version", service.api_version())
    }

    pub fn unrepeatable(self) -> Self {
        Self { repeatable: false, ..self }
    }

    pub fn with(mut self, name: impl Into<String>, value: impl Display) -> Self {
        self.parameters.push((name.into(), value.to_string()));
        self
    }

    /// Adds `name.1`, `name.2` and so on.
    pub fn with_list(self, name: &str, values: &[impl AsRef<str>]) -> Self {
        values.iter().zip(1..).fold(self, |query, (value, n)| query.with(format!("{name}.{n}"), value.as_ref()))
    }

    pub fn body(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.parameters).finish()
    }

    pub fn error(&self, kind: ErrorKind, message: impl Into<String>) -> Error {
        Error::new(self.service, self.action, kind, message)
    }

    /// The request went out, and no usable answer came back.
    pub fn unanswered(&self, message: impl Into<String>) -> Error {
        Error { outcome_unknown: true, ..self.error(ErrorKind::Transient, message) }
    }

    /// Where in a reply an element of the result is: EC2 alone has no wrapper around them.
    pub fn result_path(&self, name: &str) -> String {
        match self.service {
            Service::Ec2 => name.to_owned(),
            _ => format!("{}Result/{name}", self.action),
        }
    }

    pub fn read_reply(&self, status: u16, body: &[u8]) -> Result<Element> {
        let document = Element::parse(body);
        if status != 200 {
            return Err(self.refusal(status, &document.unwrap_or_default()));
        }
        let root = document.map_err(|cause| self.unanswered("the reply is not XML").caused_by(cause))?;
        if root.name.strip_suffix("Response") != Some(self.action) {
            return Err(self.unanswered(format!("the reply is <{}>, not <{}Response>", root.name, self.action)));
        }
        Ok(root)
    }

    fn refusal(&self, status: u16, root: &Element) -> Error {
        let field = |name| root.at("Error").or(root.at("Errors/Error")).and_then(|error| error.optional(name));
        let code = field("Code");
        let message = field("Message").unwrap_or_else(|| format!("HTTP status {status}"));
        let known_code = code.as_deref().unwrap_or_default();
        let kind = classify(status, known_code, &message);
        let outcome_unknown = status >= 500 && !is_throttling(status, known_code);
        Error { code, outcome_unknown, ..self.error(kind, message) }
    }
}
