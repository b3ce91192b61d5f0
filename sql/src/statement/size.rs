//! How large a statement's plan will be. The planner copies a `WITH` query to each place that names it, so
//! thirty short ones that each name the last twice would fill any memory.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast::{Expr, Query, TableFactor, Visit, Visitor};

use crate::{Error, Result};

const MAX_RELATIONS: u64 = 2000;
const MAX_EXPRESSIONS: u64 = 1 << 20;

pub fn check(tree: &parser::Statement) -> Result<()> {
    let statement = match tree {
        parser::Statement::Statement(statement) => statement,
        parser::Statement::Explain(explain) => return check(&explain.statement),
        // Only a trusted session takes any other.
        _ => return Ok(()),
    };

    let mut counter = Counter::default();
    let _ = statement.visit(&mut counter);
    let Size { relations, expressions } = counter.current;
    if relations > MAX_RELATIONS || expressions > MAX_EXPRESSIONS {
        return Err(Error::invalid(format!(
            "the statement is past the limit of {MAX_RELATIONS} tables and subqueries or {MAX_EXPRESSIONS} expressions, counting a WITH query each time that it is named; split it up"
        )));
    }
    Ok(())
}

#[derive(Clone, Copy, Default)]
struct Size {
    relations: u64,
    expressions: u64,
}

impl Size {
    fn add(&mut self, other: Self) {
        self.relations = self.relations.saturating_add(other.relations);
        self.expressions = self.expressions.saturating_add(other.expressions);
    }
}

#[derive(Default)]
struct Counter {
    /// Of the query that is being visited, and of those around it.
    current: Size,
    outer: Vec<Size>,
    /// The name of each query in a `WITH`, by its address.
    names: HashMap<*const Query, String>,
    /// If a name is given twice, the sum is a bound for both.
    named: HashMap<String, Size>,
}

impl Visitor for Counter {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        for named in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.names.insert(&raw const *named.query, named.alias.name.value.to_lowercase());
        }
        self.outer.push(std::mem::take(&mut self.current));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let size = std::mem::replace(&mut self.current, self.outer.pop().unwrap_or_default());
        if let Some(name) = self.names.remove(&std::ptr::from_ref(query)) {
            self.named.entry(name).or_default().add(size);
        }
        self.current.add(size);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        self.current.add(Size { relations: 1, expressions: 0 });
        if let TableFactor::Table { name, .. } = factor
            && let Some(name) = name.0.last().and_then(|part| part.as_ident())
            && let Some(&size) = self.named.get(&name.value.to_lowercase())
        {
            self.current.add(size);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.current.add(Size { relations: 0, expressions: 1 });
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use crate::Statement;

    fn doubling(times: usize) -> String {
        let step = |n| format!(", a{} AS (SELECT * FROM a{n} UNION ALL SELECT * FROM A{n})", n + 1);
        let steps: String = (0..times).map(step).collect();
        format!("WITH a0 AS (SELECT 1){steps} SELECT * FROM a{times}")
    }

    #[test]
    fn a_short_statement_with_a_huge_plan_is_refused() {
        let cases = [
            (doubling(5), true),
            (doubling(30), false),
            (doubling(100), false),
            (format!("EXPLAIN {}", doubling(30)), false),
            (format!("INSERT INTO t {}", doubling(30)), false),
            (format!("SELECT * FROM t{}", ", t".repeat(100)), true),
            (format!("SELECT * FROM t{}", ", t".repeat(3000)), false),
        ];
        for (sql, is_taken) in cases {
            assert_eq!(Statement::parse(&sql).is_ok(), is_taken, "{sql:.60}");
        }
    }
}
