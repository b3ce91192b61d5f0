//! The token that every call must carry, and TLS.

use std::fmt;

use subtle::ConstantTimeEq;
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::{Error, Result};

const MAX_TOKEN_BYTES: usize = 4096;

/// A secret that a server and its clients share. It is never printed.
#[derive(Clone)]
pub struct Token {
    secret: String,
}

impl Token {
    /// The token in this text, without the white space around it.
    ///
    /// # Errors
    /// [`Error::InvalidOption`] unless that is one word of at most 4,096 visible ASCII characters.
    pub fn new(text: &str) -> Result<Self> {
        let secret = text.trim();
        let is_one_word = secret.bytes().all(|byte| byte.is_ascii_graphic());
        if !is_one_word || !(1..=MAX_TOKEN_BYTES).contains(&secret.len()) {
            return Err(Error::invalid_option(format!(
                "a token must be one word of 1 to {MAX_TOKEN_BYTES} visible ASCII characters"
            )));
        }
        Ok(Self { secret: secret.into() })
    }

    pub(crate) fn secret(&self) -> &str {
        &self.secret
    }

    /// The time that this takes does not tell how much of a guess is right.
    fn is_in(&self, header: &str) -> bool {
        let Some((scheme, given)) = header.split_once(' ') else { return false };
        let is_equal = given.trim().as_bytes().ct_eq(self.secret.as_bytes());
        scheme.eq_ignore_ascii_case("bearer") && bool::from(is_equal)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}

/// Sees the headers of every call, before any of its messages is read.
#[derive(Clone)]
pub struct Gate {
    pub token: Option<Token>,
}

impl Interceptor for Gate {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let Some(token) = &self.token else { return Ok(request) };
        match request.metadata().get("authorization") {
            None => Err(Status::unauthenticated(
                "this server needs its token, in the header `authorization: Bearer <token>`",
            )),
            Some(header) if header.to_str().is_ok_and(|header| token.is_in(header)) => Ok(request),
            Some(_) => Err(Status::unauthenticated("the token is not this server's")),
        }
    }
}

/// Our dependencies compile in two sets of ciphers, and `rustls` then panics unless one has been chosen. A choice
/// that the program has made already stands.
pub fn choose_ciphers() {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
}
