//! What a scan learns from the shape of an expression, without evaluating it.

use arrow::datatypes::DataType;

use super::Op;
use super::bind::Bound;
use crate::schema::variant::path::VariantPath;

impl Bound {
    /// Calls `visit` for each part of a column that the expression reads.
    ///
    /// The first argument is the name of the column, followed by those of the struct fields that
    /// lead to the part. The second is the path inside that part, if it is a variant.
    pub fn visit_paths<'a>(
        &'a self,
        visit: &mut impl FnMut(Vec<&'a str>, Option<&'a VariantPath>),
    ) {
        if let Some(field_path) = self.as_field_path() {
            visit(field_path, None);
        } else if let Op::VariantGet { path, .. } = &self.op
            && let Some(field_path) = self.args[0].as_field_path()
        {
            visit(field_path, Some(path));
        } else {
            for arg in &self.args {
                arg.visit_paths(visit);
            }
        }
    }

    /// The names in `column.field.field`, if the expression is of that form.
    fn as_field_path(&self) -> Option<Vec<&str>> {
        match (&self.op, &self.args[..]) {
            (Op::Column(name), _) => Some(vec![name]),
            (Op::Element, [parent, name]) if matches!(parent.data_type(), DataType::Struct(_)) => {
                let mut path = parent.as_field_path()?;
                path.push(name.as_text()?);
                Some(path)
            }
            _ => None,
        }
    }

    /// Whether some row could make the expression fail. If not, it may run over deleted rows too.
    pub fn can_fail(&self) -> bool {
        let op_can_fail = matches!(
            self.op,
            Op::Arithmetic(_)
                | Op::Negate
                | Op::Cast(_)
                | Op::ExactCast(_)
                | Op::Concat
                | Op::Function(_)
                | Op::SinceEpoch(_)
                | Op::VariantGet { is_lenient: false, .. }
        );
        op_can_fail || self.args.iter().any(Self::can_fail)
    }
}
