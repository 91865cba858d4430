//! Image references, accepted and normalised as containerd and the kubelet do.

use std::fmt;

const HUB: &str = "docker.io";
const MAX_PATH_LENGTH: usize = 255;
const MAX_TAG_LENGTH: usize = 128;

/// Why a reference was refused. The texts are the ones a kubelet shows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum InvalidReference {
    /// It does not follow the grammar.
    Format,
    /// This path has a capital letter.
    Uppercase(Box<str>),
    /// Its path is over 255 characters.
    TooLong,
    /// Its digest has an unknown algorithm, or is not lower-case hex of the right length.
    Digest,
    /// It is a bare image ID.
    ImageId,
}

impl fmt::Display for InvalidReference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Format => "invalid reference format",
            Self::Uppercase(path) => {
                let problem = "invalid reference format: repository name";
                return write!(formatter, "{problem} ({path}) must be lowercase");
            }
            Self::TooLong => "repository name must not be more than 255 characters",
            Self::Digest => "invalid checksum digest format",
            Self::ImageId => "invalid repository name, cannot specify 64-byte hexadecimal strings",
        })
    }
}

impl std::error::Error for InvalidReference {}

/// A valid reference. It displays as the name that containerd lists it under.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference<'a> {
    /// Host and path, with Docker Hub's defaults filled in.
    pub repository: String,
    /// The tag as written.
    pub tag: Option<&'a str>,
    /// The digest, with its algorithm.
    pub digest: Option<&'a str>,
}

impl<'a> Reference<'a> {
    /// Parses `[host/]path[:tag][@digest]`.
    pub fn parse(text: &'a str) -> Result<Self, InvalidReference> {
        if is_hex(text, 64) {
            return Err(InvalidReference::ImageId);
        }
        let (host, rest) = match text.split_once('/') {
            Some(("index.docker.io", rest)) => (HUB, rest),
            Some((first, rest)) if looks_like_host(first) => (first, rest),
            _ => (HUB, text),
        };
        let (rest, digest) = split_suffix(rest, '@');
        let (path, tag) = split_suffix(rest, ':');
        let library = if host == HUB && !path.contains('/') { "library/" } else { "" };
        if path.chars().any(char::is_uppercase) {
            return Err(InvalidReference::Uppercase(format!("{library}{path}").into()));
        }
        let mut path_length = library.len() + path.len();
        if !is_host(host) {
            // `a_b.c/x` has no valid host, yet passes as one long path.
            if !is_path_part(host) {
                return Err(InvalidReference::Format);
            }
            path_length += host.len() + 1;
        }
        if !path.split('/').all(is_path_part) || !tag.is_none_or(is_tag) {
            return Err(InvalidReference::Format);
        }
        if path_length > MAX_PATH_LENGTH {
            return Err(InvalidReference::TooLong);
        }
        if !digest.is_none_or(is_digest) {
            return Err(InvalidReference::Digest);
        }
        Ok(Self { repository: format!("{host}/{library}{path}"), tag, digest })
    }
}

impl fmt::Display for Reference<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.digest {
            Some(digest) => write!(formatter, "{}@{digest}", self.repository),
            None => write!(formatter, "{}:{}", self.repository, self.tag.unwrap_or("latest")),
        }
    }
}

fn split_suffix(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(head, tail)| (head, Some(tail)))
}

fn looks_like_host(part: &str) -> bool {
    part == "localhost" || part.contains(['.', ':']) || part.chars().any(char::is_uppercase)
}

fn is_host(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if made_of(port, |byte| byte.is_ascii_digit()) => name,
        _ => host,
    };
    if let Some(address) = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return made_of(address, |byte| byte.is_ascii_hexdigit() || byte == b':');
    }
    name.split('.').all(|label| {
        made_of(label, |byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && !label.starts_with('-')
            && !label.ends_with('-')
    })
}

fn is_path_part(part: &str) -> bool {
    let plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    part.starts_with(plain)
        && part.ends_with(plain)
        && part.split(plain).all(|separator| {
            matches!(separator, "." | "_" | "__") || separator.bytes().all(|byte| byte == b'-')
        })
}

fn is_tag(tag: &str) -> bool {
    tag.len() <= MAX_TAG_LENGTH
        && !tag.starts_with(['.', '-'])
        && made_of(tag, |byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

fn is_digest(digest: &str) -> bool {
    match digest.split_once(':') {
        Some(("sha256", hex)) => is_hex(hex, 64),
        Some(("sha384", hex)) => is_hex(hex, 96),
        Some(("sha512", hex)) => is_hex(hex, 128),
        _ => false,
    }
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && made_of(text, |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn made_of(text: &str, allowed: impl Fn(u8) -> bool) -> bool {
    !text.is_empty() && text.bytes().all(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed_as(text: &str) -> Result<String, InvalidReference> {
        Reference::parse(text).map(|reference| reference.to_string())
    }

    #[test]
    fn references_are_named_as_containerd_names_them() {
        for (written, listed) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("index.docker.io/nginx:1.25", "docker.io/library/nginx:1.25"),
            ("user/app:1", "docker.io/user/app:1"),
            ("localhost/x", "localhost/x:latest"),
            ("localhost:5000/x", "localhost:5000/x:latest"),
            ("localhost:5000", "docker.io/library/localhost:5000"),
            ("Foo/bar", "Foo/bar:latest"),
            ("[::1]:5000/x", "[::1]:5000/x:latest"),
            ("[::1]/x", "[::1]/x:latest"),
            ("a__b:V_1", "docker.io/library/a__b:V_1"),
            ("a---b", "docker.io/library/a---b:latest"),
            ("a_b.c/x", "a_b.c/x:latest"),
        ] {
            assert_eq!(listed_as(written).as_deref(), Ok(listed));
        }
    }

    #[test]
    fn a_digest_drops_the_tag() {
        let digest = format!("sha256:{}", "a".repeat(64));
        assert_eq!(listed_as(&format!("r.io/x:v1@{digest}")), Ok(format!("r.io/x@{digest}")));
    }

    #[test]
    fn invalid_references_are_refused_with_their_reason() {
        use InvalidReference::{Digest, Format, ImageId, TooLong, Uppercase};
        for (written, reason) in [
            ("", Format),
            ("bad name", Format),
            ("a___b", Format),
            ("a..b", Format),
            ("a.-b", Format),
            ("http://x/y", Format),
            ("x:", Format),
            ("x:.tag", Format),
            ("x:t\u{e4}g", Format),
            ("-r.io/x", Format),
            ("<none>:<none>", Format),
            (&format!("x:{}", "t".repeat(129)), Format),
            ("NGINX", Uppercase("library/NGINX".into())),
            ("foo/Bar", Uppercase("foo/Bar".into())),
            ("nginx@sha256:abc", Digest),
            (&format!("x@md5:{}", "a".repeat(32)), Digest),
            (&format!("x@sha256:{}", "A".repeat(64)), Digest),
            (&"a".repeat(64), ImageId),
            (&"z".repeat(248), TooLong),
        ] {
            assert_eq!(listed_as(written), Err(reason), "{written}");
        }
        assert!(listed_as(&"z".repeat(247)).is_ok());
    }
}
