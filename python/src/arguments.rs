//! The arguments that several calls take.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use freshlake::Location;
use freshlake::store::{LogStoreFactory, StoreFactory};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDateTime, PyDelta, PyString};

use crate::error::{Result, invalid};

pub type StorageOptions = BTreeMap<String, String>;

/// By the source's name.
pub type Positions = BTreeMap<String, Move>;

/// A pair such as `(5, 8)`, or the list that JSON makes of one.
pub struct Move {
    pub from: Option<i64>,
    pub to: i64,
}

impl FromPyObject<'_, '_> for Move {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.extract::<[Option<i64>; 2]>() {
            Ok([from, Some(to)]) => Ok(Self { from, to }),
            _ => Err(PyTypeError::new_err(
                "a source's positions are a pair such as (5, 8): where it must stand, or None if it is new, and where it moves",
            )),
        }
    }
}

/// The text of a folder's path or of a URL, and the location that it names.
pub fn location(path: PathBuf, options: Option<StorageOptions>) -> Result<(String, Location)> {
    let text = expand_home(path).into_os_string().into_string();
    let text = text.map_err(|_| invalid("a table's location must be valid Unicode"))?;
    let mut location = Location::new(&text);
    for (name, value) in options.unwrap_or_default() {
        location = location.storage_option(name, value);
    }
    Ok((text, location))
}

/// No shell stands between a program's text and this, and nobody means a folder named `~`.
pub fn expand_home(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}

/// One name, or a list of them.
#[derive(Default)]
pub struct Names(pub Vec<String>);

impl FromPyObject<'_, '_> for Names {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyString>() {
            return Ok(Self(vec![object.extract()?]));
        }
        object.extract().map(Self)
    }
}

/// A `timedelta`, or a number of seconds.
pub struct Seconds(pub Duration);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyDelta>() {
            return object.extract().map(Self);
        }
        let time = Duration::try_from_secs_f64(object.extract()?);
        Ok(Self(
            time.map_err(|_| {
                invalid("a time must be a finite number of seconds, and not negative")
            })?,
        ))
    }
}

/// A `datetime` that has a time zone.
pub struct Moment(pub SystemTime);

impl FromPyObject<'_, '_> for Moment {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if object.cast::<PyDateTime>()?.call_method0("utcoffset")?.is_none() {
            return Err(invalid("the time has no zone; give it a `tzinfo`").into());
        }
        object.extract().map(Self)
    }
}

/// A class of `freshlake.stores`, with its folder.
pub enum Store {
    Log(PathBuf),
    Rocks(PathBuf),
}

impl FromPyObject<'_, '_> for Store {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let folder = || object.getattr("folder")?.extract().map(expand_home);
        let stores = object.py().import("freshlake.stores")?;
        if object.is_instance(&stores.getattr("LogStore")?)? {
            Ok(Self::Log(folder()?))
        } else if object.is_instance(&stores.getattr("RocksStore")?)? {
            Ok(Self::Rocks(folder()?))
        } else {
            Err(PyTypeError::new_err(
                "a store is freshlake.LogStore(folder) or freshlake.RocksStore(folder)",
            ))
        }
    }
}

impl Store {
    /// Opens the store for the table at this location.
    pub async fn open(&self, table: &str) -> Result<Arc<dyn StoreFactory>> {
        self.check_outside(table)?;
        match self {
            Self::Log(folder) => Ok(Arc::new(LogStoreFactory::open(folder).await?)),
            #[cfg(feature = "rocks")]
            Self::Rocks(folder) => {
                Ok(Arc::new(freshlake::store::RocksStoreFactory::open(folder).await?))
            }
            #[cfg(not(feature = "rocks"))]
            Self::Rocks(_) => {
                Err(invalid("this package was built without the feature `rocks`; use LogStore"))
            }
        }
    }

    fn check_outside(&self, table: &str) -> Result<()> {
        let (Self::Log(folder) | Self::Rocks(folder)) = self;
        if Location::new(table).contains_folder(folder) {
            return Err(invalid(format!(
                "the store {} is inside the table's folder; put it beside the table",
                folder.display()
            )));
        }
        Ok(())
    }
}
