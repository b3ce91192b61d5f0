//! How an input writes what can be read in two ways, such as `1,234` or `01/02/2026`.
//!
//! Each column answers for itself, since columns often come from different systems. A value with
//! two readings is read as the column's other values show. The first value that is read settles the
//! column's convention, and one that contradicts it is refused.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use freshlake::arrow::datatypes::DataType;

use super::text::{DateOrder, DecimalMark, day_and_month, with_mark};

/// Which conventions a column's unambiguous values follow.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    pub point: bool,
    pub comma: bool,
    pub dmy: bool,
    pub mdy: bool,
}

impl Evidence {
    pub fn note(&mut self, text: &str) {
        let text = text.trim();
        if !text.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
            return;
        }
        if text.contains(['.', ',']) {
            let point = with_mark(text, DecimalMark::Point).is_some();
            let comma = with_mark(text, DecimalMark::Comma).is_some();
            self.point |= point && !comma;
            self.comma |= comma && !point;
        }
        if let Some((dmy, mdy)) = day_and_month(text.split(' ').next().unwrap_or(text)) {
            self.dmy |= dmy.is_some() && mdy.is_none();
            self.mdy |= mdy.is_some() && dmy.is_none();
        }
    }
}

/// Each column's evidence. It costs a pass over the input, so it waits until a value is in doubt.
pub type Survey =
    LazyLock<HashMap<String, Evidence>, Box<dyn FnOnce() -> HashMap<String, Evidence> + Send>>;

/// What the values read so far have settled.
#[derive(Default)]
pub struct Settled {
    mark: OnceLock<DecimalMark>,
    order: OnceLock<DateOrder>,
    /// Whether Debezium sends the column's decimals in base64, rather than as digits.
    pub has_base64_decimals: OnceLock<bool>,
}

/// The conventions of one column.
#[derive(Clone)]
pub struct Conventions {
    pub decimal: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    /// Commas part the fields, or it is JSON, so `1.234` surely has a decimal point.
    pub favours_point: bool,
    /// Semicolons part the fields, as they do where commas are decimal marks.
    pub suspects_comma: bool,
    pub is_debezium: bool,
    /// The type that the input itself gives the column.
    pub declared: Option<DataType>,
    pub name: String,
    pub survey: Option<Arc<Survey>>,
    pub settled: Arc<Settled>,
}

impl Default for Conventions {
    fn default() -> Self {
        Self {
            decimal: None,
            date_order: None,
            favours_point: true,
            suspects_comma: false,
            is_debezium: false,
            declared: None,
            name: String::new(),
            survey: None,
            settled: Arc::default(),
        }
    }
}

impl Conventions {
    pub fn evidence(&self) -> Evidence {
        self.survey
            .as_ref()
            .and_then(|survey| LazyLock::force(survey).get(&self.name).copied())
            .unwrap_or_default()
    }

    pub fn agrees_on_mark(&self, mark: DecimalMark) -> bool {
        *self.settled.mark.get_or_init(|| mark) == mark
    }

    pub fn agrees_on_order(&self, order: DateOrder) -> bool {
        *self.settled.order.get_or_init(|| order) == order
    }
}

/// The conventions of all columns of one input.
pub struct InputConventions {
    common: Conventions,
    settled: Mutex<HashMap<String, Arc<Settled>>>,
}

impl InputConventions {
    pub fn new(common: Conventions) -> Self {
        Self { common, settled: Mutex::default() }
    }

    pub fn of_column(&self, name: &str, declared: Option<&DataType>) -> Conventions {
        let mut settled = self.settled.lock().unwrap_or_else(PoisonError::into_inner);
        Conventions {
            name: name.into(),
            declared: declared.cloned(),
            settled: settled.entry(name.into()).or_default().clone(),
            ..self.common.clone()
        }
    }
}
