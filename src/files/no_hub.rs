//! Stands in for the Hub in a build without the `hub` feature.

use std::fmt;

use super::Input;
use crate::error::bail;
use crate::{Error, Result};

pub enum Repository {}

impl Repository {
    pub fn model(address: &str) -> Result<Self> {
        bail!("{address} is not on this machine, and a download needs evaltest's `hub` feature")
    }

    pub fn dataset(address: &str) -> Result<Self> {
        Self::model(address)
    }

    pub fn commit(&self) -> Option<String> {
        match *self {}
    }

    pub fn require(&self, _: &str) -> Result<Input> {
        match *self {}
    }

    pub fn missing(&self, _: &str) -> Error {
        match *self {}
    }

    pub fn find(&self, _: &str) -> Result<Option<Input>> {
        match *self {}
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}
