//! The library's API as release 0.1.0 has it, listed from that release's documentation. Compiling
//! is the check. If a line has to be edited, then an embedder's program has broken too.
//!
//! `tests/api` has the traits of each type, and programs that run.

/// Calls each function with arguments of the released types, and expects the released result.
macro_rules! calls {
    ($($($path:ident)::+ ($($name:ident: $type:ty),*) $(.$step:tt $(($($none:tt)*))?)* => $result:ty;)+) => {$(
        const _: () = {
            async fn _call($($name: $type),*) {
                let _result: $result = $($path)::+($($name),*) $(.$step $(($($none)*))?)*;
            }
        };
    )+};
}

/// Matches a struct, or each variant of an enum, and expects the released type of each field.
macro_rules! shapes {
    (@fields $value:ident [$path:path] $($field:tt: $type:ty),*) => {$(
        if let $path { $field: field, .. } = $value {
            let _: &$type = field;
        }
    )*};
    ($type:ty; $($($path:ident)::+ { $($field:tt: $field_type:ty),* })+) => {
        const _: () = {
            #[allow(irrefutable_let_patterns, reason = "a struct always matches")]
            fn _match(value: &$type) {$(
                assert!(matches!(value, $($path)::+ { .. }));
                shapes!(@fields value [$($path)::+] $($field: $field_type),*);
            )+}
        };
    };
}

/// Expects a constant of the released type.
macro_rules! value {
    ($path:path => $type:ty) => {
        const _: $type = $path;
    };
}

mod modules;
mod root;
mod shapes;
