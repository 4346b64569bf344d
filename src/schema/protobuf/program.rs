//! A schema's types, compiled into the tables that drive indexing and writing.

use std::collections::HashMap;

use prost_reflect::{Cardinality, DescriptorPool, EnumDescriptor, Kind as Declared, MessageDescriptor};

use crate::json::{FieldMask, Segment, ValueType};
use crate::protowire::{FIXED32, FIXED64, LENGTH_DELIMITED, START_GROUP, VARINT};
use crate::schema::label::Label;

/// Per message, including extensions.
const MAX_FIELDS: usize = u16::MAX as usize;
/// Field numbers below this are looked up in a table.
const DENSE_NUMBERS: u32 = 256;

pub struct Program {
    pub messages: Vec<Message>,
    pub enums: Vec<Enum>,
    /// The index of each type in `messages` or `enums`, by full name.
    pub ids: HashMap<String, usize>,
}

pub struct Message {
    pub name: String,
    /// Set only for well-known types.
    pub well_known_type: Option<WellKnownType>,
    /// Sorted by field number.
    pub fields: Vec<Field>,
    /// The index in `fields` for each field number below `DENSE_NUMBERS`.
    dense: Vec<Option<u16>>,
}

/// The JSON representation of a well-known type, which replaces the object of its fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WellKnownType {
    /// The JSON of the only field: the wrappers, `Struct` and `ListValue`.
    Wrapper,
    Value,
    Timestamp,
    Duration,
    FieldMask,
    Any,
}

pub struct Field {
    pub name: String,
    /// `"name":`
    pub label: Label,
    pub number: u32,
    pub wire_type: u8,
    pub kind: Kind,
    pub shape: Shape,
    /// The field's own index or, in a oneof, that of the first member.
    pub slot: u16,
}

/// Fixed-width integers differ from these only in their wire type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Bool,
    String,
    Bytes,
    Null,
    Enum(usize),
    Message(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Has no presence: absence on the wire means the default value.
    Implicit,
    Explicit,
    List,
    /// With the id of its entry type, whose two fields are the key and the value.
    Map(usize),
}

/// Sorted by number, each with its first declared name as a JSON string.
pub struct Enum(Vec<(i32, Box<[u8]>)>);

impl Program {
    pub fn new(pool: &DescriptorPool) -> Result<Program, String> {
        let messages = pool.all_messages().map(|message| message.full_name().to_owned()).zip(0..);
        let enums = pool.all_enums().map(|values| values.full_name().to_owned()).zip(0..);
        let ids: HashMap<String, usize> = messages.chain(enums).collect();
        Ok(Program {
            messages: pool.all_messages().map(|message| Message::new(&message, &ids)).collect::<Result<_, _>>()?,
            enums: pool.all_enums().map(|values| Enum::new(&values)).collect(),
            ids,
        })
    }

    /// The type of the decoded JSON at `path` below a value of `kind`.
    pub fn find_type(&self, kind: Kind, path: &[Segment]) -> ValueType {
        match (kind, path) {
            (Kind::Message(id), _) => self.find_type_in_message(&self.messages[id], path),
            (_, [_, ..]) => ValueType::Missing,
            (Kind::Bool, _) => ValueType::Boolean,
            (Kind::String | Kind::Bytes, _) => ValueType::Text,
            (Kind::Null, _) => ValueType::Any,
            (Kind::Enum(id), _) => {
                let unquote =
                    |quoted: &[u8]| String::from_utf8_lossy(&crate::json::unquote_string(quoted)).into_owned();
                ValueType::Enum(self.enums[id].0.iter().map(|(_, name)| unquote(name)).collect())
            }
            _ => ValueType::Numeric,
        }
    }

    fn find_type_in_message(&self, message: &Message, path: &[Segment]) -> ValueType {
        let (field, path) = match (message.well_known_type, path) {
            (Some(WellKnownType::Wrapper), _) => (message.fields.first(), path),
            (Some(WellKnownType::Value | WellKnownType::Any), _) => return ValueType::Any,
            (Some(_), _) => return self.find_type(Kind::String, path),
            (None, []) => return ValueType::Container,
            (None, [Segment::Member(name), rest @ ..]) => {
                (message.fields.iter().find(|field| field.name == *name), rest)
            }
            (None, _) => (None, path),
        };
        let Some(field) = field else { return ValueType::Missing };
        match (field.shape, path) {
            (Shape::Implicit | Shape::Explicit, _) => self.find_type(field.kind, path),
            (_, []) => ValueType::Container,
            (Shape::List, [Segment::Element(_), rest @ ..]) => self.find_type(field.kind, rest),
            (Shape::Map(id), [Segment::Member(_), rest @ ..]) => self.find_type(self.messages[id].fields[1].kind, rest),
            _ => ValueType::Missing,
        }
    }

    pub fn find_message(&self, name: &str) -> Option<&Message> {
        self.messages.get(*self.ids.get(name)?).filter(|message| message.name == name)
    }
}

impl Message {
    fn new(message: &MessageDescriptor, ids: &HashMap<String, usize>) -> Result<Message, String> {
        let name = message.full_name().to_owned();
        // Fields and extensions have the same methods, but no trait in common.
        macro_rules! compile_field {
            ($field:ident, $name:expr) => {{
                let shape = match $field.cardinality() {
                    Cardinality::Repeated => {
                        get_map_entry_name(&$field.kind()).map_or(Shape::List, |name| Shape::Map(ids[name]))
                    }
                    _ if $field.supports_presence() => Shape::Explicit,
                    _ => Shape::Implicit,
                };
                let (kind, wire_type) = Kind::new(&$field.kind(), ids);
                let wire_type = if $field.is_group() { START_GROUP } else { wire_type };
                let label = Label::new("", $name, ":");
                Field { name: $name.to_owned(), label, number: $field.number(), wire_type, kind, shape, slot: 0 }
            }};
        }
        let mut fields: Vec<Field> = message.fields().map(|field| compile_field!(field, field.name())).collect();
        fields.extend(message.extensions().map(|field| compile_field!(field, field.json_name())));
        if fields.len() > MAX_FIELDS {
            return Err(format!("{name} has more than {MAX_FIELDS} fields"));
        }
        fields.sort_by_key(|field| field.number);
        fields.dedup_by_key(|field| field.number);

        let mut oneofs = HashMap::new();
        for (index, field) in fields.iter_mut().enumerate() {
            let oneof = message.get_field(field.number).and_then(|field| field.field_descriptor_proto().oneof_index);
            field.slot = oneof.map_or(index, |oneof| *oneofs.entry(oneof).or_insert(index)) as u16;
        }
        let dense_end = fields.last().map_or(0, |last| DENSE_NUMBERS.min(last.number + 1));
        let dense = (0..dense_end).map(|number| search_field(&fields, number)).collect();
        Ok(Message { name, well_known_type: WellKnownType::from_descriptor(message), fields, dense })
    }

    #[inline]
    pub fn find_field_index(&self, number: u32) -> Option<u16> {
        self.dense.get(number as usize).copied().unwrap_or_else(|| search_field(&self.fields, number))
    }
}

fn search_field(fields: &[Field], number: u32) -> Option<u16> {
    fields.binary_search_by_key(&number, |field| field.number).ok().map(|index| index as u16)
}

/// Returns the full name of `kind` if it is a map entry. Any message can set the option, so its fields are validated.
fn get_map_entry_name(kind: &Declared) -> Option<&str> {
    let entry = kind.as_message().filter(|entry| entry.is_map_entry())?;
    let (key, value) = (entry.get_field(1)?, entry.get_field(2)?);
    let is_valid = entry.fields().len() + entry.extensions().len() == 2
        && entry.oneofs().next().is_none()
        && ![key.cardinality(), value.cardinality()].contains(&Cardinality::Repeated)
        && !matches!(
            key.kind(),
            Declared::Double | Declared::Float | Declared::Bytes | Declared::Enum(_) | Declared::Message(_)
        );
    is_valid.then(|| entry.full_name())
}

impl WellKnownType {
    fn from_descriptor(message: &MessageDescriptor) -> Option<WellKnownType> {
        // A type with the same name in another file may have different fields.
        Some(match (message.parent_file().name(), message.name()) {
            ("google/protobuf/struct.proto", "Value") => WellKnownType::Value,
            ("google/protobuf/struct.proto", "Struct" | "ListValue") | ("google/protobuf/wrappers.proto", _) => {
                WellKnownType::Wrapper
            }
            ("google/protobuf/timestamp.proto", _) => WellKnownType::Timestamp,
            ("google/protobuf/duration.proto", _) => WellKnownType::Duration,
            ("google/protobuf/field_mask.proto", _) => WellKnownType::FieldMask,
            ("google/protobuf/any.proto", _) => WellKnownType::Any,
            _ => return None,
        })
    }
}

impl Kind {
    /// Also returns the wire type.
    fn new(declared: &Declared, ids: &HashMap<String, usize>) -> (Kind, u8) {
        match declared {
            Declared::Double => (Kind::Double, FIXED64),
            Declared::Float => (Kind::Float, FIXED32),
            Declared::Int32 => (Kind::Int32, VARINT),
            Declared::Int64 => (Kind::Int64, VARINT),
            Declared::Uint32 => (Kind::Uint32, VARINT),
            Declared::Uint64 => (Kind::Uint64, VARINT),
            Declared::Sint32 => (Kind::Sint32, VARINT),
            Declared::Sint64 => (Kind::Sint64, VARINT),
            Declared::Fixed32 => (Kind::Uint32, FIXED32),
            Declared::Fixed64 => (Kind::Uint64, FIXED64),
            Declared::Sfixed32 => (Kind::Int32, FIXED32),
            Declared::Sfixed64 => (Kind::Int64, FIXED64),
            Declared::Bool => (Kind::Bool, VARINT),
            Declared::String => (Kind::String, LENGTH_DELIMITED),
            Declared::Bytes => (Kind::Bytes, LENGTH_DELIMITED),
            Declared::Enum(values) if values.full_name() == "google.protobuf.NullValue" => (Kind::Null, VARINT),
            Declared::Enum(values) => (Kind::Enum(ids[values.full_name()]), VARINT),
            Declared::Message(message) => (Kind::Message(ids[message.full_name()]), LENGTH_DELIMITED),
        }
    }

    /// Discards varint bits beyond this kind's range, so that equal values have equal bits.
    #[inline]
    pub fn normalize_bits(self, bits: u64) -> u64 {
        match self {
            Kind::Int32 | Kind::Uint32 | Kind::Sint32 | Kind::Null | Kind::Enum(_) => u64::from(bits as u32),
            Kind::Bool => u64::from(bits != 0),
            _ => bits,
        }
    }
}

impl Enum {
    fn new(values: &EnumDescriptor) -> Enum {
        let declared = values.enum_descriptor_proto().value.iter();
        let mut names: Vec<(i32, Box<[u8]>)> =
            declared.map(|value| (value.number(), format!("\"{}\"", value.name()).into_bytes().into())).collect();
        names.sort_by_key(|name| name.0);
        names.dedup_by_key(|name| name.0);
        Enum(names)
    }

    #[inline]
    pub fn get_name(&self, number: i32) -> Option<&[u8]> {
        // Most enums are numbered consecutively from zero.
        let direct = self.0.get(number as usize).filter(|name| name.0 == number);
        let found = direct.or_else(|| self.0.get(self.0.binary_search_by_key(&number, |name| name.0).ok()?));
        found.map(|name| &*name.1)
    }
}

/// The parts of a value to write. The rest is only validated.
pub enum FieldSelection {
    All,
    Nothing,
    Fields(Box<[FieldSelection]>),
}

impl FieldSelection {
    pub fn new(program: &Program, id: usize, field_mask: &FieldMask) -> FieldSelection {
        let message = &program.messages[id];
        if *field_mask == FieldMask::All || message.well_known_type.is_some() {
            return FieldSelection::All;
        }
        let selections =
            message.fields.iter().map(|field| match (field_mask.get_member(&field.name), field.shape, field.kind) {
                (None, ..) => FieldSelection::Nothing,
                (Some(field_mask), Shape::Explicit, Kind::Message(id)) => FieldSelection::new(program, id, field_mask),
                _ => FieldSelection::All,
            });
        FieldSelection::Fields(selections.collect())
    }

    #[inline]
    pub fn get_field(&self, index: usize) -> &FieldSelection {
        match self {
            FieldSelection::Fields(selections) => &selections[index],
            uniform => uniform,
        }
    }

    #[inline]
    pub fn is_written(&self) -> bool {
        !matches!(self, FieldSelection::Nothing)
    }
}
