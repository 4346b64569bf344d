//! Rejects the serialization of an input type that holds only a projection of the record's value.

use std::cell::{Cell, RefCell};

/// A struct's name in Rust, with its path, and its name in serde.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TypeNames {
    pub rust: &'static str,
    pub serde: &'static str,
}

thread_local! {
    static PARTIAL_TYPES: RefCell<Vec<TypeNames>> = const { RefCell::new(Vec::new()) };
    /// Most modules serialize one type again and again.
    static LAST_ALLOWED: Cell<TypeNames> = const { Cell::new(TypeNames { rust: "", serde: "" }) };
}

pub fn set_partial_types(types: Vec<TypeNames>) {
    PARTIAL_TYPES.set(types);
    LAST_ALLOWED.take();
}

/// `names.rust` is the innermost type that the serializer has been given, which may be a wrapper of the struct.
#[inline]
pub fn check_type(names: TypeNames) -> serde_json::Result<()> {
    let last = LAST_ALLOWED.get();
    if std::ptr::eq(last.rust, names.rust) && std::ptr::eq(last.serde, names.serde) {
        Ok(())
    } else {
        look_up_type(names)
    }
}

fn look_up_type(names: TypeNames) -> serde_json::Result<()> {
    let mut rust_name = names.rust;
    while let Some(inner) = ["&mut ", "&"].iter().find_map(|prefix| rust_name.strip_prefix(prefix)).or_else(|| {
        ["alloc::boxed::Box<", "alloc::rc::Rc<", "alloc::sync::Arc<"]
            .iter()
            .find_map(|wrapper| rust_name.strip_prefix(wrapper)?.strip_suffix('>'))
    }) {
        rust_name = inner;
    }
    // An untagged enum or a transparent struct hides the Rust name of its contents, but not their name in serde.
    let is_hidden = || rust_name.split('<').next().and_then(|path| path.rsplit("::").next()) != Some(names.serde);
    let is_partial = |partial: &&TypeNames| partial.rust == rust_name || partial.serde == names.serde && is_hidden();
    match PARTIAL_TYPES.with_borrow(|types| types.iter().find(is_partial).copied()) {
        Some(partial) => Err(serde::ser::Error::custom(format!(
            "{} contains only its declared fields, so serializing it would drop the others; \
             edit Event::unchanged(), or use a separate type for the new value",
            partial.rust
        ))),
        None => {
            LAST_ALLOWED.set(names);
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Serialize;

    use super::*;
    use crate::writer::to_string;

    #[derive(Serialize)]
    struct Projected {}

    #[derive(Serialize)]
    struct Outer<T> {
        inner: T,
    }

    #[derive(Serialize)]
    #[serde(untagged)]
    enum Untagged {
        Inner(Projected),
    }

    mod output {
        #[derive(serde::Serialize)]
        pub struct Projected {}
    }

    #[test]
    fn rejects_a_partial_type_at_any_depth() {
        assert!(to_string(&Projected {}).is_ok());
        set_partial_types(vec![TypeNames { rust: std::any::type_name::<Projected>(), serde: "Projected" }]);
        assert!(to_string(&Projected {}).is_err());
        assert!(to_string(&Outer { inner: Some(&Box::new(Projected {})) }).is_err());
        assert!(to_string(&(1, BTreeMap::from([("a", [Projected {}])]))).is_err());
        assert!(to_string(&Outer { inner: Untagged::Inner(Projected {}) }).is_err());
        assert_eq!(to_string(&Outer { inner: output::Projected {} }).unwrap(), r#"{"inner":{}}"#);
    }
}
