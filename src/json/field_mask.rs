//! The tree of requested members of a value. Decoders skip the other members, and projections omit them.

use super::Segment;

/// A value that is not an object is always selected whole, even under [`FieldMask::Members`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FieldMask {
    /// The whole value.
    All,
    /// The selected members, in the order in which they were first added. Names are unique.
    Members(Vec<(String, FieldMask)>),
}

impl FieldMask {
    pub const EMPTY: FieldMask = FieldMask::Members(Vec::new());

    /// Selects `path`. The value at the end of `path`, or the array at its first index, becomes [`FieldMask::All`].
    pub fn add(&mut self, path: &[Segment]) {
        // Omitting elements would shift the indexes of the others, so an array is selected whole.
        let [Segment::Member(name), rest @ ..] = path else { return *self = FieldMask::All };
        let FieldMask::Members(members) = self else { return };
        let index = members.iter().position(|member| member.0 == *name).unwrap_or_else(|| {
            members.push((name.clone(), FieldMask::EMPTY));
            members.len() - 1
        });
        members[index].1.add(rest);
    }

    /// Iterates over the selected members in declaration order. `None` for [`FieldMask::All`].
    pub fn iter_members(&self) -> Option<impl Iterator<Item = (&str, &FieldMask)>> {
        let FieldMask::Members(members) = self else { return None };
        Some(members.iter().map(|(name, mask)| (name.as_str(), mask)))
    }

    /// Returns the mask of the member `name`, or `None` if it is not selected.
    pub fn get_member(&self, name: &str) -> Option<&FieldMask> {
        match self {
            FieldMask::All => Some(self),
            FieldMask::Members(members) => members.iter().find(|member| member.0 == name).map(|member| &member.1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::parse_path;

    fn build_mask(paths: &[&str]) -> FieldMask {
        let mut mask = FieldMask::EMPTY;
        paths.iter().for_each(|path| mask.add(&parse_path(path).unwrap()));
        mask
    }

    fn list_member_names(mask: &FieldMask) -> Option<Vec<&str>> {
        Some(mask.iter_members()?.map(|(name, _)| name).collect())
    }

    #[test]
    fn iterates_unique_members_in_declaration_order() {
        let mask = build_mask(&["b.y", "a", "b.x", "b.y"]);
        assert_eq!(list_member_names(&mask), Some(vec!["b", "a"]));
        assert_eq!(list_member_names(mask.get_member("b").unwrap()), Some(vec!["y", "x"]));
        assert_eq!(list_member_names(mask.get_member("a").unwrap()), None);
        assert_eq!(mask.get_member("c"), None);
    }

    #[test]
    fn path_end_or_array_index_selects_whole_value() {
        for paths in [&["a", "a.b"][..], &["a.b", "a"], &["a[0].b"], &["a.b", "a[1]"]] {
            assert_eq!(build_mask(paths).get_member("a"), Some(&FieldMask::All), "{paths:?}");
        }
    }
}
