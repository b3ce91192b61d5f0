//! The list of rules, and the macros that turn it into tests.
//!
//! The rules are named once, in `with_rules!`. Both `Rule::all` and a store's tests are made from
//! that list, so a new rule needs only its function and a line there.

/// Calls another macro with two more arguments: the names of the rules for every store, and the
/// names of those for durable stores, each in square brackets.
#[doc(hidden)]
#[macro_export]
macro_rules! with_rules {
    ($($callback:ident)::+ ! $($argument:tt)*) => {
        $($callback)::+! {
            $($argument)*
            [
                empty_segments_are_not_sealed
                seals_report_envelope_and_count
                commit_readers_yield_every_row_once
                offsets_are_unique_and_in_range
                contents_are_unchanged
                streams_are_ordered
                commit_readers_can_be_repeated
                readers_run_beside_writes
                views_hold_sealed_and_building_rows
                views_are_stable
                views_keep_to_range_and_projection
                predicates_never_drop_a_match
                reclamation_is_idempotent
                columns_can_be_added
                usage_counts_rows
                shards_are_independent
                edge_values_are_unchanged
                large_batches_are_whole
            ]
            [
                acknowledged_rows_are_recovered
                recovery_starts_at_the_watermark
                unreclaimed_shards_are_listed
                the_tail_id_lasts
                another_table_is_refused
                a_second_writer_is_refused
                edge_values_are_recovered
                large_batches_are_recovered
            ]
        }
    };
}

/// Defines a module `conformance` with one test for each rule.
///
/// The first argument is `volatile`, or `durable` to add the rules of recovery. The second is what
/// [`Subject::new`](crate::conformance::Subject::new) takes: a function from a folder to a future
/// of your factory.
///
/// ```text
/// freshlake_store_api::conformance_tests!(durable, |folder| MyFactory::open(folder));
/// ```
#[macro_export]
macro_rules! conformance_tests {
    (volatile, $open:expr) => {
        $crate::with_rules!($crate::define_tests! volatile ($open));
    };
    (durable, $open:expr) => {
        $crate::with_rules!($crate::define_tests! durable ($open));
    };
}

/// Defines the tests, given the two lists of `with_rules!`.
#[doc(hidden)]
#[macro_export]
macro_rules! define_tests {
    // Only the first list becomes tests, so for a durable store the second is appended to it.
    (durable ($open:expr) [$($rule:ident)*] [$($durable:ident)*]) => {
        $crate::define_tests!(volatile ($open) [$($rule)* $($durable)*] []);
    };
    (volatile ($open:expr) [$($rule:ident)*] [$($durable:ident)*]) => {
        mod conformance {
            use super::*;
            $(
                #[test]
                fn $rule() {
                    let rules = $crate::conformance::Rule::all();
                    let rule = rules.iter().find(|rule| rule.name() == stringify!($rule)).unwrap();
                    let subject = $crate::conformance::Subject::new($open);
                    if let Err(violation) = rule.check(&subject) {
                        panic!("{violation}");
                    }
                }
            )*
        }
    };
}
